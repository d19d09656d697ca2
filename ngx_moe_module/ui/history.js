// Chats in IndexedDB. docs/page.md has the format, which later releases must go on reading.

export const FORMAT = 1;

const STORES = ["chats", "messages"];
const channel = new BroadcastChannel("ngx_moe.history");
let connection;

// Not randomUUID(), which plain HTTP lacks.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (n) => n.toString(16).padStart(2, "0")).join("");

export const onOtherTab = (listener) => channel.addEventListener("message", listener);

function connect() {
  connection ??= new Promise((resolve, reject) => {
    const request = indexedDB.open("ngx_moe", FORMAT);
    request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name));
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      // A later release in another tab must not have to wait for this one.
      request.result.onversionchange = request.result.onclose = () => {
        request.result.close();
        connection = null;
      };
      resolve(request.result);
    };
  }).catch((error) => {
    connection = null;
    throw error;
  });
  return connection;
}

// All of `work` happens or none of it, so a failed write leaves what was stored.
async function transact(mode, work) {
  const transaction = (await connect()).transaction(STORES, mode);
  const result = work(...STORES.map((name) => transaction.objectStore(name)));
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("the write was aborted"));
  });
  if (mode === "readwrite") channel.postMessage(null);
  return result;
}

// Without their messages.
export const list = async () => (await transact("readonly", (chats) => chats.getAll())).result;

export async function load(id) {
  const [head, body] = await transact("readonly", (chats, messages) => [chats.get(id), messages.get(id)]);
  return head.result && { ...head.result, messages: body.result };
}

// If another tab has changed the chat since this one read it, this one's goes under a new id.
// Resolves to the id and the revision that it has now.
export function store({ id, revision, title, updated, messages }) {
  return transact("readwrite", (chats, bodies) => {
    const written = { id, revision: newId() };
    chats.get(id).onsuccess = ({ target: { result: stored } }) => {
      if (stored && stored.revision !== revision) written.id = newId();
      chats.put({ format: FORMAT, ...written, title, updated }, written.id);
      bodies.put(messages, written.id);
    };
    return written;
  });
}

export const remove = (id) => transact("readwrite", (...stores) => stores.forEach((one) => one.delete(id)));
