// Pans and zooms a drawing: by dragging, by the wheel and by buttons.

const READABLE_ZOOM = 0.8;
const MARGIN = 20;

// `layer` is the group in `svg` that moves. `moved` hears of each move.
function cameraOn(svg, layer, moved = () => {}) {
  const at = { x: 0, y: 0, zoom: 1 };
  const room = () => svg.getBoundingClientRect();

  function look(x, y, zoom) {
    Object.assign(at, { x, y, zoom });
    layer.setAttribute("transform", `translate(${x} ${y}) scale(${zoom})`);
    moved();
  }

  // Show it all, or else as much around the point `focus` as can still be read.
  function fit(focus) {
    const [box, { width, height }] = [layer.getBBox(), room()];
    const whole = Math.min((width - 2 * MARGIN) / box.width, (height - 2 * MARGIN) / box.height);
    const zoom = clamp(whole, READABLE_ZOOM, 1.15);
    const place = (size, start, extent, point = start + extent / 2) =>
      extent * zoom + 2 * MARGIN <= size + 1
        ? (size - extent * zoom) / 2 - start * zoom
        : clamp(size / 2 - point * zoom, size - MARGIN - (start + extent) * zoom, MARGIN - start * zoom);
    look(place(width, box.x, box.width, focus?.x), place(height, box.y, box.height, focus?.y), zoom);
  }

  function keepInSight(node) {
    const [{ width, height }, { zoom }] = [room(), at];
    const [x, y, half] = [node.x * zoom, node.y * zoom, (node.width * zoom) / 2 + 10];
    look(clamp(at.x, half - x, width - half - x), clamp(at.y, 15 - y, height - y - node.height * zoom - 15), zoom);
  }

  const limited = (zoom) => clamp(zoom, 0.05, 3);
  function zoomBy(factor, x = room().width / 2, y = room().height / 2) {
    const zoom = limited(at.zoom * factor);
    look(x - ((x - at.x) * zoom) / at.zoom, y - ((y - at.y) * zoom) / at.zoom, zoom);
  }

  // The point in the middle and the zoom, which mean the same in a window of any size.
  const aim = () => [(room().width / 2 - at.x) / at.zoom, (room().height / 2 - at.y) / at.zoom, at.zoom];
  const aimAt = (x, y, zoom) =>
    look(room().width / 2 - x * limited(zoom), room().height / 2 - y * limited(zoom), limited(zoom));

  let pointer = null;
  svg.addEventListener("pointerdown", (event) => (pointer = event));
  svg.addEventListener("pointermove", (event) => {
    const before = pointer;
    pointer = before && event.buttons === 1 ? event : null;
    if (pointer) look(at.x + event.clientX - before.clientX, at.y + event.clientY - before.clientY, at.zoom);
  });
  svg.addEventListener("wheel", (event) => {
    event.preventDefault();
    look(at.x - event.deltaX, at.y, at.zoom);
    zoomBy(0.998 ** event.deltaY, event.clientX - room().left, event.clientY - room().top);
  });

  const buttons = (focusOf = () => null) => [
    el("button", { "aria-label": "Zoom out", onclick: () => zoomBy(0.8) }, "−"),
    el("button", { "aria-label": "Zoom in", onclick: () => zoomBy(1.25) }, "+"),
    el("button", { title: "As much as fits and can be read", onclick: () => fit(focusOf()) }, "Fit"),
  ];
  return { fit, keepInSight, zoomBy, aim, aimAt, buttons };
}
