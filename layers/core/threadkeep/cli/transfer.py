"""The `import` and `export` commands."""

import io
import json
import os
from collections import Counter
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from threadkeep.cli import files
from threadkeep.cli.changing import finish_work
from threadkeep.cli.options import Format, Json, Store, open_memory
from threadkeep.cli.output import counted, print_json, print_notice, progress, shown
from threadkeep.core.errors import Conflict, InvalidRequest, NewerData, NotFound, ThreadkeepError

if TYPE_CHECKING:
    from threadkeep.client.memory import Memory
    from threadkeep.client.tenants import Tenant

_MAX_BAD_LINES = 20


def export(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Default: all conversations and memories."),
    ] = None,
    user: Annotated[
        str | None,
        typer.Option("--user", "--user-id", help="Only this user's conversations and memories."),
    ] = None,
    store: Store = None,
    tenant: Annotated[
        str | None,
        typer.Option(
            help='Only this tenant. Default: every tenant, or "default" with ID or --user.'
        ),
    ] = None,
) -> None:
    """Write conversations to standard output, as JSON Lines that `import` restores.

    If anything is damaged, the rest is written and the exit status is 1. It is also 1 if there is
    nothing to write.
    """
    from threadkeep.client.backend import is_address
    from threadkeep.client.tenants import DEFAULT_TENANT
    from threadkeep.stores.urls import default_url, require_existing

    if not (ids or is_address(url := store or default_url())):
        require_existing(url)
    label = {} if tenant in (None, DEFAULT_TENANT.name) else {"tenant": tenant}
    done, is_empty = 0, True
    with open_memory(store, tenant) as memory, progress("Messages exported:") as advance:
        for line in memory.export(*ids or (), user_id=user):
            # The output is ASCII, which survives every shell's redirection.
            print(json.dumps(label | line, separators=(",", ":")))
            done += len(line.get("messages", ()))
            advance(done)
            is_empty = False
        if is_empty:
            raise NotFound(f"nothing to export: {_selection(memory, tenant, user)} has no data")


def _selection(memory: "Memory", tenant: str | None, user: str | None) -> str:
    """Describe what was selected for export, for an error message."""
    if not memory.embedded:
        place = "this key's tenant"
    elif tenant is None and user is None:
        place = "the store"
    else:
        place = f"tenant {tenant or 'default'!r}"
    return place if user is None else f"user {user!r} of {place}"


def import_file(
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(metavar="FILE", help="Use - for standard input.")
    ],
    id: Annotated[str | None, typer.Option(help="Name the file's one conversation.")] = None,
    user: Annotated[
        str | None, typer.Option("--user", "--user-id", help="For conversations that name none.")
    ] = None,
    format: Format = None,
    wait: Annotated[bool, typer.Option(help="Summarise and index before exiting.")] = True,
    store: Store = None,
    tenant: Annotated[
        str | None,
        typer.Option(help='Import into this tenant. Default: each line\'s, or "default".'),
    ] = None,
    from_tenant: Annotated[
        str | None, typer.Option(help="Import only this tenant's lines of the file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Store the conversations in a file. Safe to run again.

    Takes an export, JSON Lines of {"id", "messages", "format"}, OpenAI fine-tuning data, or a JSON
    array of messages. A bad line is named and left out, and the exit status is then 1.
    """
    reader = cast(io.BufferedReader, file)
    with open_memory(store, tenant) as memory, ExitStack() as stack:
        is_one_target = tenant is not None or not memory.embedded
        if is_one_target or from_tenant is not None:
            reader = stack.enter_context(files.rereadable(reader))
            _check_tenants(reader, from_tenant)
        size = os.fstat(reader.fileno()).st_size if reader.seekable() else None
        defaults = {"user_id": user, "format": format}
        job = _Import(memory, id, defaults, from_tenant, is_one_target=is_one_target)
        with progress("Importing", size) as advance:
            for number, (place, line) in enumerate(
                stack.enter_context(closing(files.read(reader))), 1
            ):
                job.add_line(place, line)
                if job.counts["failed"] == _MAX_BAD_LINES:
                    print_notice(f"error: stopped at {place}, after {_MAX_BAD_LINES} bad lines")
                    break
                advance(reader.tell() if size else number)
            else:
                job.end()
        if wait and job.counts["conversations"]:
            finish_work(memory)
    if as_json:
        print_json(job.counts)
    else:
        print(job.summary())
    raise typer.Exit(1 if job.counts["failed"] else 0)


def _check_tenants(reader: io.BufferedReader, chosen: str | None) -> None:
    """Refuse, before anything is stored, a file whose tenants would be merged or all left out."""
    start = reader.tell()
    found: dict[str, Tenant] = {}
    for _, line in files.read(reader):
        with suppress(InvalidRequest):  # The import itself reports bad lines.
            if not isinstance(line, InvalidRequest):
                tenant = _tenant_of(line)
                found[tenant.slug] = tenant
    reader.seek(start)
    listed = ", ".join(repr(str(tenant)) for tenant in found.values()) or "none"
    if chosen is None and len(found) > 1:
        raise Conflict(
            f"the file holds several tenants ({listed}), which this would merge: choose one with "
            "--from-tenant, or import to a store's own URL without --tenant"
        )
    if chosen is not None and not any(tenant.is_called(chosen) for tenant in found.values()):
        raise NotFound(f"the file has no tenant {chosen!r}; it has {listed}")


def _tenant_of(line: dict[str, Any]) -> "Tenant":
    from threadkeep.client.tenants import DEFAULT_TENANT
    from threadkeep.client.transfer import tenant_of

    return tenant_of(line) or DEFAULT_TENANT


class _Import:
    """Restores the lines of one file, counting what was stored and reporting what failed.

    With `is_one_target`, every line goes to the Memory's own tenant, whichever tenant it names.
    """

    def __init__(
        self,
        memory: "Memory",
        id: str | None,
        defaults: dict[str, Any],
        from_tenant: str | None,
        *,
        is_one_target: bool,
    ) -> None:
        self._memory, self._id, self._defaults = memory, id, defaults
        self._from_tenant, self._is_one_target = from_tenant, is_one_target
        kinds = ("conversations", "messages", "memories", "already_there", "failed")
        self.counts = Counter(dict.fromkeys(kinds, 0))
        self._last_id = ""
        self._unfinished: dict[tuple[str, str], str] = {}
        """The last place of each conversation whose end is still to come, by tenant and id."""
        self._refused: tuple[str, str] | None = None
        """The conversation that was just refused. Its further pages are skipped silently."""

    def add_line(self, place: str, line: dict[str, Any] | InvalidRequest) -> None:
        from threadkeep.client.transfer import without_tenant

        try:
            if isinstance(line, InvalidRequest):
                raise line
            tenant = _tenant_of(line)
        except InvalidRequest as error:
            self._fail(place, error)
            return
        if self._from_tenant is not None and not tenant.is_called(self._from_tenant):
            return
        if self._is_one_target:
            line = without_tenant(line)
        if "records" not in line:  # defaults never apply to an export's lines
            line |= {name: v for name, v in self._defaults.items() if line.get(name) is None}
        if self._id is not None:
            line["id"] = self._id
        key = tenant.slug, str(line.get("id"))
        if line.get("after") and key == self._refused:
            return
        self._unfinished.pop(key, None)
        self._refused = None
        try:
            self._restore(place, key, line)
        except (InvalidRequest, Conflict, NewerData) as error:
            self._refused = key
            self._fail(place, error)
        except ThreadkeepError as error:
            raise type(error)(f"{place}: {error}", error.param) from None

    def end(self) -> None:
        if not (self.counts.total() or self._unfinished):
            print_notice("The file holds no conversations.")
        for (_, id), place in self._unfinished.items():
            self._fail(place, f"the file is cut short: it lacks the rest of {id!r}")

    def summary(self) -> str:
        counts = self.counts
        name = f" ({shown(self._last_id)})" if counts["conversations"] == 1 else ""
        text = (
            f"Imported {counted(counts['conversations'], 'conversation')}{name}, "
            f"{counted(counts['messages'], 'message')}"
        )
        extras = {
            "memories": f", {counted(counts['memories'], 'memory', 'memories')}",
            "already_there": f"; {counts['already_there']:,} already there",
            "failed": f"; {counts['failed']:,} failed",
        }
        return text + "".join(words for kind, words in extras.items() if counts[kind]) + "."

    def _restore(self, place: str, key: tuple[str, str], line: dict[str, Any]) -> None:
        from threadkeep.client.transfer import is_continued
        from threadkeep.operations.transfer import Restored

        done = self._memory.restore(line)
        if not isinstance(done, Restored):
            self.counts["memories"] += done is not None
            return
        self.counts["messages"] += done.added
        if is_continued(line):
            self._unfinished[key] = place
        elif done.changed:
            self.counts["conversations"] += 1
            self._last_id = done.id
        else:
            self.counts["already_there"] += 1

    def _fail(self, place: str, reason: object) -> None:
        self.counts["failed"] += 1
        print_notice(f"error: {place}: {reason}")
