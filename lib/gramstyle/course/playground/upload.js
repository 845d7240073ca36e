// Jupyter drops a message over 10 MB, so a file is sent as several.
const CHUNK_BYTES = 2 ** 21;

function render({ model, el }) {
  const input = Object.assign(document.createElement("input"), {
    type: "file",
    accept: model.get("accept"),
    hidden: true,
  });
  const button = Object.assign(document.createElement("button"), {
    className: "jupyter-widgets jupyter-button widget-button",
    textContent: model.get("description"),
    onclick: () => input.click(),
  });
  input.onchange = async () => {
    const [file] = input.files;
    if (!file) return;
    const header = { name: file.name, size: file.size };
    // The kernel refuses a file that is too large from its header alone.
    const data = await file.slice(0, file.size > model.get("max_bytes") ? 0 : file.size).arrayBuffer();
    input.value = ""; // Choosing the same file again must fire another change.
    let offset = 0;
    do {
      model.send({ ...header, offset }, undefined, [data.slice(offset, offset + CHUNK_BYTES)]);
      offset += CHUNK_BYTES;
    } while (offset < data.byteLength);
  };
  el.append(button, input);
}

export default { render };
