// The page's address holds all of its state, so that it can be pasted.

/** Returns one part of the query, or null. */
export function part(name) {
  return new URLSearchParams(location.search).get(name);
}

/** Returns the query with some parts changed. A null removes one. */
export function changed(parts) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(parts)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `?${query.toString().replaceAll("%3A", ":")}`;
}

/** Returns epoch seconds as a time of an address. */
export function iso(seconds) {
  return new Date(Math.round(seconds * 1000)).toISOString().replace(".000", "");
}
