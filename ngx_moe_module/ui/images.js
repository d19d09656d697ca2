// The images of the message that is being written: chosen, pasted or dropped.

import { $, h, say } from "./dom.js";
import { bytes } from "./format.js";
import { onServer, server } from "./monitor.js";

const TYPES = ["image/png", "image/jpeg", "image/webp"];

// Its base64 fills the default client_max_body_size.
const LARGEST = 24 * 2 ** 20;

let attached = [];

export const sees = () => Boolean(server.model) && server.model.plan.vision !== "off";
export const attachments = () => attached;

export function setAttachments(urls) {
  attached = urls;
  $("attachments").replaceChildren(...urls.map((src, i) => {
    const onclick = () => {
      setAttachments(attached.filter((_, other) => other !== i));
      $("draft").focus();
    };
    return h("div", {}, h("img", { src, alt: `Image ${i + 1}` }),
      h("button", { type: "button", class: "quiet", "aria-label": `Remove image ${i + 1}`, onclick }, "×"));
  }));
}

async function read(file) {
  if (!sees()) throw new Error("this model does not read images");
  if (!TYPES.includes(file.type)) throw new Error("it is not a PNG, JPEG or WebP image");
  if (file.size > LARGEST) throw new Error(`it is over ${bytes(LARGEST)}`);
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error("the image is damaged");
  });
  bitmap.close();
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function attach(files) {
  const faults = [];
  for (const file of files) {
    try {
      const url = await read(file);
      setAttachments([...attached, url]);
    } catch (error) {
      faults.push(`${file.name} was not attached: ${error.message}.`);
    }
  }
  say($("composer-error"), faults.join(" "));
}

export function startImages() {
  onServer(() => ($("attach").hidden = !sees()));
  $("attach").onclick = () => $("image-file").click();
  $("image-file").onchange = ({ target }) => {
    attach([...target.files]);
    target.value = "";
  };
  $("draft").onpaste = (event) => {
    // Office programs add a picture of the text that was copied.
    const { files, types } = event.clipboardData;
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach([...files]);
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    $("chat-view").addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      $("chat-view").classList.toggle("dropping", type === "dragover");
      if (type === "drop") attach([...event.dataTransfer.files]);
    });
  }
}
