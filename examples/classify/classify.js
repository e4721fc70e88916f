import { load } from "./classifier/classifier.js";

const SHOWN = 5;
const [status, bar, chooser, canvas, list] = ["p", "progress", "input", "canvas", "ol"].map((tag) =>
  document.querySelector(tag),
);

/** The middle square of the picture, as the bytes that the model takes. */
async function pixelsOf(file, side) {
  const picture = await createImageBitmap(file);
  const { width, height } = picture;
  const crop = Math.min(width, height);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.fillStyle = "white"; // behind what is transparent
  context.fillRect(0, 0, side, side);
  context.drawImage(picture, (width - crop) / 2, (height - crop) / 2, crop, crop, 0, 0, side, side);
  return { data: context.getImageData(0, 0, side, side).data, shape: [side, side, 4] };
}

async function classify(model, labels, file) {
  const pixels = await pixelsOf(file, canvas.width);
  const start = performance.now();
  const { probabilities } = await model.run({ pixels });
  status.textContent = `That took ${Math.round(performance.now() - start)} ms.`;

  const ranked = labels.map((label, n) => ({ label, value: probabilities.data[n] }));
  ranked.sort((a, b) => b.value - a.value);
  const items = ranked.slice(0, SHOWN).map(({ label, value }) => {
    const item = document.createElement("li");
    const meter = Object.assign(document.createElement("meter"), { value });
    item.append(`${label}: ${Math.round(100 * value)}%`, meter);
    return item;
  });
  list.replaceChildren(...items);
}

function complain(error) {
  status.textContent = error.message;
  list.replaceChildren();
}

try {
  const labels = await (await fetch("labels.json")).json();
  const model = await load({
    onProgress: ({ loaded, total }) => Object.assign(bar, { max: total, value: loaded }),
  });
  [canvas.height, canvas.width] = model.inputs[0].shape;
  status.textContent = "Choose a picture. It stays on your device.";
  chooser.disabled = false;
  chooser.onchange = () => {
    if (chooser.files.length) classify(model, labels, chooser.files[0]).catch(complain);
  };
} catch (error) {
  complain(error);
}
