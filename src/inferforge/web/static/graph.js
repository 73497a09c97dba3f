// Pans and zooms the graph, and lights up a node's edges. live.js may replace the canvas at any time.
const FAR = 0.25, LEGIBLE = 0.7, MOST = 2.5, STEP = 1.3, NUDGE = 80, ROOM = 40;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const byId = (id) => document.getElementById(id);
const clamp = (low, value, high) => Math.max(low, Math.min(value, high));
const pointers = new Map();
let canvas, world, size, view = history.state?.view, dragged = 0, sharpAt, resting, lit;

const fitting = () => Math.min(1, canvas.clientWidth / size.width, canvas.clientHeight / size.height);
const nodeOf = (target) => target?.closest?.(".node");

function show(x, y, scale) {
  // A part of it always stays in sight.
  x = clamp(ROOM - size.width * scale, x, canvas.clientWidth - ROOM);
  y = clamp(ROOM - size.height * scale, y, canvas.clientHeight - ROOM);
  view = { x, y, scale };
  world.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  // The browser moves one picture of it, which is too costly or too blurred once the scale is far from that picture's.
  const isNear = Math.abs(Math.log(scale / sharpAt)) < 0.5;
  if (!isNear) sharpAt = scale;
  canvas.classList.toggle("moving", isNear);
  canvas.classList.toggle("far", scale < FAR);
  clearTimeout(resting);
  resting = setTimeout(rest, 200);
}

// The names of the bands stay in sight, and legible. Back returns to the same view.
function rest() {
  if (!canvas) return;
  canvas.classList.remove("moving");
  sharpAt = view.scale;
  byId("bands").style.cssText = `--scale: ${view.scale}; --left: ${(12 - view.x) / view.scale}px; --top: ${-view.y / view.scale}px`;
  history.replaceState({ view }, "");
}

const pan = (across, down) => show(view.x + across, view.y + down, view.scale);

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = clamp(Math.min(FAR, fitting()), view.scale * factor, MOST), ratio = scale / view.scale;
  show(x - (x - view.x) * ratio, y - (y - view.y) * ratio, scale);
}

function zoomAt(factor, clientX, clientY) {
  const { left, top } = canvas.getBoundingClientRect();
  zoom(factor, clientX - left, clientY - top);
}

// From its start, or around `node` if it does not fit.
function frame(scale, node) {
  const place = (room, length, middle) => Math.min(0, Math.max(room - length * scale, room / 2 - middle * scale));
  const spare = Math.max(0, canvas.clientWidth - size.width * scale);
  const [x, y] = node ? [node.offsetLeft + node.offsetWidth / 2, node.offsetTop + node.offsetHeight / 2] : [0, 0];
  show(spare / 2 + place(canvas.clientWidth, size.width, x), place(canvas.clientHeight, size.height, y), scale);
}

function reveal(node) {
  if (view.scale < LEGIBLE) return frame(LEGIBLE, node);
  const box = node.getBoundingClientRect(), room = canvas.getBoundingClientRect();
  const shift = (from, to) => Math.max(room[from] + ROOM - box[from], Math.min(0, room[to] - ROOM - box[to]));
  pan(shift("left", "right"), shift("top", "bottom"));
}

function light(node) {
  if (!canvas || node === lit) return;
  lit = node;
  const name = node && CSS.escape(node.id.slice("node-".length));
  const edges = node ? [...byId("edges").querySelectorAll(`[data-from=${name}], [data-to=${name}]`)] : [];
  byId("lit").replaceChildren(...edges.map((edge) => edge.cloneNode(true)));
  world.classList.toggle("has-lit", edges.length > 0);
  for (const each of world.querySelectorAll(".near")) each.classList.remove("near");
  for (const { dataset } of edges) for (const end of [dataset.from, dataset.to]) byId(`node-${end}`).classList.add("near");
}

const focused = () => nodeOf(document.activeElement);

function adopt() {
  if (!(canvas = byId("canvas"))) return;
  world = byId("world");
  size = { width: world.offsetWidth, height: world.offsetHeight };
  if (view) pan(0, 0);
  else {
    const scale = fitting() >= LEGIBLE ? fitting() : clamp(LEGIBLE, canvas.clientWidth / size.width, 1);
    const isLarge = Math.max(size.width, size.height) > 3000; // so it opens where the work is
    frame(scale, world.querySelector("[aria-current]") ?? (isLarge && byId(`node-${world.dataset.latest}`)));
  }
  rest();
  light(world.querySelector(".node:hover") ?? focused());
}

function press(key) {
  if (key === "0") frame(fitting());
  else if (["+", "=", "-"].includes(key)) zoom(key === "-" ? 1 / STEP : STEP);
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!canvas || event.ctrlKey || event.metaKey || event.altKey || target.matches("select")) return;
  press(key);
  if (key in ARROWS && canvas.contains(target)) {
    event.preventDefault();
    pan(...ARROWS[key].map((sign) => sign * NUDGE * (event.shiftKey ? 5 : 1)));
  }
});

addEventListener("wheel", (event) => {
  if (!canvas?.contains(event.target)) return;
  event.preventDefault();
  const pixels = event.deltaMode ? 20 : 1; // a pinch on a trackpad comes with Ctrl, and in small steps
  if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(-event.deltaX * pixels, 0);
  else zoomAt(Math.exp(-clamp(-120, event.deltaY * pixels * (event.ctrlKey ? 5 : 1), 120) / 500), event.clientX, event.clientY);
}, { passive: false });

addEventListener("pointerdown", (event) => {
  if (!pointers.size) dragged = 0;
  if (!event.button && canvas?.contains(event.target) && !event.target.closest("button")) pointers.set(event.pointerId, event);
});

addEventListener("pointermove", (event) => {
  const last = pointers.get(event.pointerId);
  if (!last) return;
  if (!event.buttons) return pointers.delete(event.pointerId); // it was let go where the page could not see
  pointers.set(event.pointerId, event);
  const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  const other = [...pointers.values()].find((each) => each !== event);
  dragged += apart(event, last);
  if (other) zoomAt(apart(event, other) / apart(last, other) || 1, other.clientX, other.clientY);
  else pan(event.clientX - last.clientX, event.clientY - last.clientY);
});

for (const kind of ["pointerup", "pointercancel"]) addEventListener(kind, (event) => pointers.delete(event.pointerId));
addEventListener("dragstart", (event) => nodeOf(event.target) && event.preventDefault());
addEventListener("pointerover", ({ target }) => pointers.size || light(nodeOf(target) ?? focused()));

addEventListener("click", (event) => {
  if (!canvas?.contains(event.target)) return;
  if (event.detail && dragged > 5) event.preventDefault();
  else if (event.target.dataset.key) press(event.target.dataset.key);
});

addEventListener("dblclick", ({ target, clientX, clientY }) => {
  if (canvas?.contains(target) && !target.closest("a, button")) zoomAt(Math.max(STEP, LEGIBLE / view.scale), clientX, clientY);
});

// Focus that live.js gives back is in a canvas not yet adopted, and so moves nothing.
addEventListener("focusin", ({ target }) => {
  if (!canvas?.contains(target)) return light(null);
  light(nodeOf(target));
  if (target.matches(".node:focus-visible")) reveal(target);
});

new MutationObserver(adopt).observe(document.body, { childList: true });
adopt();
