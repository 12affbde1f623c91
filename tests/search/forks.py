import multiprocessing


def in_child(work):
    """What `work` returns in a forked child, which must also end cleanly."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(work()))
    child.start()
    try:
        child.join(120)
        assert child.exitcode == 0, "the child hung or failed"
        return reader.recv()
    finally:
        child.kill()
