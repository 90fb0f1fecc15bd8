// Pans and zooms a drawing: by dragging, by the wheel and by buttons.

const [LEAST_ZOOM, READABLE_ZOOM] = [0.001, 0.8];
const MARGIN = 20;
const SLIP = 4; // How far the pointer may move in a click.

// `layer` is the group in `svg` that moves. `moved` hears of each move.
function cameraOn(svg, layer, moved = () => {}) {
  const at = { x: 0, y: 0, zoom: 1 };
  const room = () => svg.getBoundingClientRect();

  function look(x, y, zoom) {
    Object.assign(at, { x, y, zoom });
    layer.setAttribute("transform", `translate(${x} ${y}) scale(${zoom})`);
    moved();
  }

  // Shows it all. Given a point, it shows only as much around that as can still be read.
  function fit(focus) {
    const [box, { width, height }] = [layer.getBBox(), room()];
    const whole = Math.min((width - 2 * MARGIN) / box.width, (height - 2 * MARGIN) / box.height);
    const zoom = clamp(whole, focus ? READABLE_ZOOM : LEAST_ZOOM, 1.15);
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

  const limited = (zoom) => clamp(zoom, LEAST_ZOOM, 3);
  function zoomBy(factor, x = room().width / 2, y = room().height / 2) {
    const zoom = limited(at.zoom * factor);
    look(x - ((x - at.x) * zoom) / at.zoom, y - ((y - at.y) * zoom) / at.zoom, zoom);
  }

  // The point in the middle and the zoom, which mean the same in a window of any size.
  const aim = () => [(room().width / 2 - at.x) / at.zoom, (room().height / 2 - at.y) / at.zoom, at.zoom];
  const aimAt = (x, y, zoom) =>
    look(room().width / 2 - x * limited(zoom), room().height / 2 - y * limited(zoom), limited(zoom));

  let [pointer, isDragging] = [null, false];
  svg.addEventListener("pointerdown", (event) => ([pointer, isDragging] = [event, false]));
  svg.addEventListener("pointermove", (event) => {
    if (!pointer || event.buttons !== 1) return (pointer = null);
    const [right, down] = [event.clientX - pointer.clientX, event.clientY - pointer.clientY];
    if (!(isDragging ||= Math.hypot(right, down) > SLIP)) return;
    svg.setPointerCapture(event.pointerId);
    pointer = event;
    look(at.x + right, at.y + down, at.zoom);
  });
  // The browser ends a drag with a click, as the node has moved with the pointer.
  svg.addEventListener("click", (event) => isDragging && event.stopPropagation(), true);
  svg.addEventListener("wheel", (event) => {
    event.preventDefault();
    look(at.x - event.deltaX, at.y, at.zoom);
    zoomBy(0.998 ** event.deltaY, event.clientX - room().left, event.clientY - room().top);
  });

  const buttons = () => [
    el("button", { "aria-label": "Zoom out", onclick: () => zoomBy(0.8) }, "−"),
    el("button", { "aria-label": "Zoom in", onclick: () => zoomBy(1.25) }, "+"),
    el("button", { title: "The whole graph", onclick: () => fit() }, "Fit"),
  ];
  return { fit, keepInSight, zoomBy, aim, aimAt, buttons };
}
