// Gives every view an address. It is in the URL's fragment, which a browser never sends.

export function current() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return {
    steps: path.split("/").filter(Boolean).map(decoded),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

function decoded(step) {
  try {
    return decodeURIComponent(step);
  } catch {
    return step; // The service says what is wrong with such an id.
  }
}

export function href(steps, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${steps.map(encodeURIComponent).join("/")}${search}`;
}

export const messageHref = (id, seq) => href(["conversations", id], { seq });

export function go(steps, query) {
  history.pushState(null, "", href(steps, query));
  refresh();
}

/** Draw the current view again, from fresh data. */
export const refresh = () => dispatchEvent(new Event("hashchange"));

/** Change the address's query, without redrawing the view or adding to the browser's history. */
export function updateAddress(changes) {
  const { steps, query } = current();
  history.replaceState(null, "", href(steps, { ...query, ...changes }));
}
