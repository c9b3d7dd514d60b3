// Requests to the daemon. All routes are relative, so the page works below any prefix.
import {askForToken, storedToken} from "./token.js";

// In milliseconds. The daemon gives up on a command or a read of the dead-letter table after a minute.
const quickLimit = 15000, slowLimit = 75000;

export const get = (route, query) => request("GET", route, query, quickLimit);
export const getSlowly = (route, query) => request("GET", route, query, slowLimit);

const notSink = "something else has answered, such as a proxy's login page";

export async function getOverview() {
  const overview = await get("api/instances");
  if (!overview?.permit || !overview.instances) throw new Error(notSink);
  return overview;
}

export async function post(route, query) {
  try {
    return await request("POST", route, query, slowLimit);
  } catch (error) {
    if (error.status === 401) askForToken();
    throw error;
  }
}

// An error's message is fit to show, and its status is that of the answer, if there was one.
async function request(method, route, query, limit) {
  const token = storedToken();
  const headers = token ? {Authorization: `Bearer ${token}`} : {};
  const address = query ? `${route}?${new URLSearchParams(query)}` : route;

  let response, body;
  try {
    response = await fetch(address, {method, headers, signal: AbortSignal.timeout(limit)});
    body = await response.text();
  } catch (error) {
    throw new Error(error.name === "TimeoutError" ? `no answer within ${limit / 1000} seconds` : "the connection has failed");
  }

  if (!response.ok) throw Object.assign(new Error(refusalOf(response, body.trim())), {status: response.status});
  try {
    return JSON.parse(body);
  } catch {
    throw new Error(notSink);
  }
}

// The daemon refuses in plain text, and never with a 5xx. Anything else is a proxy's page, of which only the status is shown.
function refusalOf(response, body) {
  const isPlain = response.headers.get("Content-Type")?.startsWith("text/plain") && !body.startsWith("<");
  if (!isPlain || !body || response.status >= 500) return `the answer is HTTP ${response.status} ${response.statusText}`.trim();
  return body.length > 2000 ? `${body.slice(0, 2000)}…` : body;
}
