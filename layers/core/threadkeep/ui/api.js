// Calls the public HTTP API. The key is kept until the tab closes, and is sent only in a header.

const KEY = "threadkeep.key";

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

/**
 * Send a request, such as `call("GET", ["conversations", id], fields)`.
 * If the key is refused, this also dispatches a `keyrefused` event.
 */
export async function call(method, steps, fields = {}) {
  // These have a meaning of their own in a URL, so the request would go to another path.
  if (steps.some((step) => /^\.\.?$|[/%]/.test(step)))
    throw new Error("An id cannot be . or .., or hold a / or %");
  // API Gateway cuts a path at a question mark that is escaped only once.
  const path = steps.map(encodeURIComponent).join("/").replaceAll("%3F", "%253F");
  const url = new URL(`../v1/${path}`, import.meta.url);
  const given = Object.entries(fields).filter(([, value]) => value != null && value !== "");
  const request = { method, headers: { authorization: `Bearer ${key.get()}` } };
  if (method === "POST" || method === "PATCH") {
    request.headers["content-type"] = "application/json";
    request.body = JSON.stringify(Object.fromEntries(given));
  } else {
    url.search = new URLSearchParams(given);
  }
  const reply = await fetch(url, request).catch(() => {
    throw new Error("The service did not answer. Check that it is running.");
  });
  if (reply.ok) return reply.json();
  if (reply.status === 401) dispatchEvent(new Event("keyrefused"));
  // The gateway's own refusals, such as throttling, have a bare `message`.
  const body = await reply.json().catch(() => ({}));
  const message = body.error?.message ?? body.message ?? `The service answered ${reply.status}.`;
  throw Object.assign(new Error(message), { status: reply.status });
}

export const get = (steps, fields) => call("GET", steps, fields);
