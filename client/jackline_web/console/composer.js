// The box in which a person writes. Its draft is stored at every keystroke.
//
// A draft is a reply only to the question that was open when it was begun. Any other draft stays a steer, unless the
// person chooses "Send as reply".

import { readImage, thumbnail } from "./attachments.js";
import { button, fill, h, setText } from "./dom.js";
import { iconButton } from "./icons.js";

/** @import {Aim} from "./outgoing.js" */
/** @import {Shelf} from "./shelf.js" */
/** @import {Draft, Image, State} from "./types.js" */

export const NO_ROOM = "This browser has no room to keep the message. Shorten it, remove an image, or clear this site's data.";
const MODES = {
  prompt: { action: "Send", placeholder: "Write a message…", keys: "" },
  steer: { action: "Steer", placeholder: "Steer this run…", keys: "Enter steers · Alt+Enter queues · Esc stops" },
  reply: { action: "Reply", placeholder: "Reply to the model…", keys: "Enter replies · Shift+Enter for a new line" },
};

export class Composer {
  #box = h("textarea", { rows: "1", "aria-label": "Message" });
  #tray = h("div", { class: "tray" });
  #problem = h("p", { class: "problem", role: "alert" });
  #note = h("p", { class: "note" });
  #hint = h("span", { class: "hint" });
  #picker = h("input", { type: "file", accept: "image/*", multiple: "", hidden: "" });
  #attach = iconButton("image", "Attach images", () => this.#picker.click());
  #send = iconButton("send", "Send", () => this.#submit(this.#mode), "primary");
  #queue = button("Queue", () => this.#submit("prompt"), "quiet");
  #reply = button("Send as reply", () => this.#submit("reply"), "link");
  #notReply = h("p", { class: "note", role: "status", hidden: "" }, "You began this before the model asked, so it is not your reply. ", this.#reply);
  #stop = iconButton("stop", "Stop", () => this.#run && this.#actions.abort(this.#run.runId), "solid");
  /** @type {Image[]} */
  #images = [];
  #reading = 0;
  /** @type {State["run"]} */
  #run = null;
  /** @type {string | undefined} */
  #questionId;
  /** The question that was open when the draft was begun. @type {string | undefined} */
  #begunAt;
  #stale = true;
  #shelf;
  #actions;

  /**
   * @param {Shelf} shelf @param {HTMLElement} model names the model
   * @param {{send: (draft: Draft, aim: Aim) => boolean, abort: (runId: string) => unknown}} actions
   * @param {AbortSignal} signal
   */
  constructor(shelf, model, actions, signal) {
    this.#shelf = shelf;
    this.#actions = actions;
    const bar = h("div", { class: "actions" }, this.#attach, model, this.#hint, this.#queue, this.#stop, this.#send);
    this.element = h("div", { class: "composer" }, this.#tray, this.#box, this.#problem, this.#note, this.#notReply, bar, this.#picker);
    const load = () => {
      this.#box.value = shelf.get("draft") ?? "";
      this.#begunAt = shelf.get("draft question") ?? undefined;
      this.#showImages(shelf.get("draft images") ?? []);
    };
    load();
    shelf.watch((name) => name.startsWith("draft") && load(), signal);
    this.#box.addEventListener("beforeinput", ({ inputType }) => {
      const { value, selectionStart, selectionEnd } = this.#box;
      const kept = value.slice(0, selectionStart) + value.slice(selectionEnd);
      if (inputType.startsWith("insert") && !kept.trim()) this.#begunAt = this.#questionId;
    });
    this.#box.addEventListener("input", () => this.#save());
    this.#box.addEventListener("keydown", (event) => this.#onKey(event));
    this.#listenForFiles(signal);
  }

  /** A phone's keyboard would cover what the person is reading, so there the box waits for a tap. */
  focus() {
    if (!matchMedia("(pointer: coarse)").matches) this.#box.focus();
  }

  /** @param {Draft & Aim} draft */
  insert({ text, images = [], questionId }) {
    this.#begunAt = !this.#box.value.trim() || this.#begunAt === questionId ? questionId : undefined;
    this.#box.value = [text, this.#box.value].filter(Boolean).join("\n\n");
    this.#save();
    this.#keepImages([...images, ...this.#images]);
    this.#box.focus();
  }

  /** @param {State} state @param {boolean} stale */
  show({ run, questions }, stale) {
    const questionId = questions.find(({ kind }) => kind === "question")?.questionId;
    if (run === this.#run && questionId === this.#questionId && stale === this.#stale) return;
    [this.#run, this.#questionId, this.#stale] = [run, questionId, stale];
    this.#draw();
  }

  /** @returns {keyof typeof MODES} */
  get #mode() {
    if (this.#questionId && (this.#begunAt === this.#questionId || !this.#box.value.trim())) return "reply";
    return this.#run?.kind === "prompt" ? "steer" : "prompt";
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (event.isComposing) return;
    if (event.key === "Escape") this.#stop.click();
    // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
    if (event.key === "Enter" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches) {
      event.preventDefault();
      // Enter on a button moves the focus here, and the key may still be down.
      if (!event.repeat) this.#submit(event.altKey ? "prompt" : this.#mode);
    }
  }

  /** @param {AbortSignal} signal */
  #listenForFiles(signal) {
    this.#picker.addEventListener("change", () => {
      this.#add([...(this.#picker.files ?? [])]);
      this.#picker.value = "";
    });
    this.#box.addEventListener("paste", (event) => {
      // Cells from a spreadsheet come as text and as a picture of it. The text is what was meant.
      if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/html") && event.clipboardData.getData("text/plain")) return;
      event.preventDefault();
      this.#add([...event.clipboardData.files]);
    });
    /** @param {DragEvent} event */
    const onDrag = ({ type, dataTransfer }) => {
      this.element.classList.toggle("drop-target", type === "dragover" && !!dataTransfer?.types.includes("Files"));
      if (type === "drop") this.#add([...(dataTransfer?.files ?? [])]);
    };
    for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) addEventListener(type, onDrag, { signal });
  }

  /** @param {File[]} files */
  async #add(files) {
    setText(this.#problem, "");
    this.#reading++;
    this.#draw();
    for (const file of files) {
      const image = await readImage(file).catch(() => null);
      if (image) this.#keepImages([...this.#images, image]);
      else setText(this.#problem, `${file.name} is not an image that this browser can read. Only images can be attached.`);
    }
    this.#reading--;
    this.#draw();
  }

  /** @param {keyof typeof MODES} mode */
  #submit(mode) {
    if (this.#send.disabled) return;
    const [text, images] = [this.#box.value, this.#images];
    const aim = { prompt: {}, steer: { runId: this.#run?.runId }, reply: { questionId: this.#questionId } }[mode];
    // The draft gives up its room to the message. A reply takes no images, so they stay for the next one.
    this.#box.value = "";
    this.#save();
    if (mode !== "reply") this.#keepImages([]);
    if (!this.#actions.send({ text, images: mode === "reply" ? [] : images }, aim)) {
      this.insert({ text, images: mode === "reply" ? [] : images, ...aim });
      setText(this.#problem, NO_ROOM);
    }
    this.focus();
  }

  #save() {
    this.#shelf.set("draft question", (this.#box.value && this.#begunAt) || null);
    setText(this.#problem, this.#shelf.set("draft", this.#box.value || null) ? "" : NO_ROOM);
    this.#draw();
  }

  /** @param {Image[]} images */
  #keepImages(images) {
    if (!this.#shelf.set("draft images", images.length ? images : null)) setText(this.#problem, NO_ROOM);
    this.#showImages(images);
  }

  /** @param {Image[]} images */
  #showImages(images) {
    this.#images = images;
    /** @param {Image} image */
    const remove = (image) => {
      setText(this.#problem, "");
      this.#keepImages(images.filter((other) => other !== image));
      this.focus();
    };
    fill(this.#tray, images.map((image, index) => h("div", {}, thumbnail(image), iconButton("close", `Remove image ${index + 1}`, () => remove(image), "solid"))));
    this.#draw();
  }

  #draw() {
    const mode = this.#mode;
    const { action, placeholder, keys } = MODES[mode];
    const empty = !this.#box.value.trim() && (mode === "reply" || !this.#images.length);
    this.#box.placeholder = placeholder;
    this.#send.title = action;
    this.#send.setAttribute("aria-label", action);
    this.#send.disabled = this.#queue.disabled = this.#reply.disabled = this.#stale || empty || this.#reading > 0;
    this.#stop.disabled = this.#stale;
    this.#stop.hidden = !this.#run;
    this.#queue.hidden = mode !== "steer" || empty;
    this.#notReply.hidden = !this.#questionId || mode === "reply";
    setText(this.#hint, this.#stale ? "" : keys);
    const keepsImages = mode === "reply" && this.#images.length > 0;
    const waits = this.#stale && !empty;
    setText(this.#note, waits ? "Your draft is kept. Send it when the link is back." : keepsImages ? "A reply takes no images, so these stay for your next message." : "");
  }
}
