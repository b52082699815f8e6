// Making an image file fit for a message.

import { h } from "./dom.js";

/** @import {Image} from "./types.js" */

// Some vendors refuse a longer side. A message is kept in local storage until it is sent, and that holds about 5 MB.
const MAX_SIDE = 2000;
const MAX_BYTES_AS_IT_IS = 500_000;
/** How each format that models take begins, in base64. A file's name can be wrong about it. */
const SIGNATURES = { "image/png": "iVBORw0KGgo", "image/jpeg": "/9j/", "image/gif": "R0lGOD", "image/webp": "UklGR" };

/** The file itself if it is small and of such a format, or else a JPEG copy. Rejects what is no image. @param {File} file @returns {Promise<Image>} */
export async function readImage(file) {
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, MAX_SIDE / Math.max(bitmap.width, bitmap.height));
  if (scale === 1 && file.size <= MAX_BYTES_AS_IT_IS) {
    const data = btoa(Array.from(new Uint8Array(await file.arrayBuffer()), (byte) => String.fromCharCode(byte)).join(""));
    const mimeType = Object.entries(SIGNATURES).find(([, start]) => data.startsWith(start))?.[0];
    if (mimeType) return { data, mimeType };
  }
  const canvas = h("canvas");
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.fillStyle = "#fff"; // JPEG has no transparency, and would make it black
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return { data: canvas.toDataURL("image/jpeg", 0.85).split(",")[1], mimeType: "image/jpeg" };
}

/** @param {Image} image */
export function thumbnail({ data, mimeType }) {
  return h("img", { class: "thumbnail", src: `data:${mimeType};base64,${data}`, alt: "Attached image" });
}
