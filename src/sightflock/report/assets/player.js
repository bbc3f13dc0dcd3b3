const getElement = (id) => document.getElementById(id);
const flight = JSON.parse(getElement("playback").textContent);
const { frames } = flight;
const [button, slider, velocityLabel] = ["play", "seek", "velocity"].map(getElement);
const canvases = [...document.querySelectorAll(".strip canvas")];
const dots = [...getElement("drones").children];
const theme = getComputedStyle(document.documentElement);
const REPORTED = theme.getPropertyValue("--reported");
const ACTUAL = theme.getPropertyValue("--actual");
const HALO = "rgba(0, 0, 0, 0.7)"; // Keeps markers visible on both bright and dark backgrounds.

let index = 0;
let animation = null;

for (const frame of frames.filter(({ overlay }) => overlay)) {
  frame.overlay.image = new Image();
  frame.overlay.image.onload = () => frame === frames[index] && showFrame(index);
  frame.overlay.image.src = `data:image/jpeg;base64,${frame.overlay.jpeg}`;
}

function strokeWithHalo(context, color, width) {
  for (const [style, lineWidth] of [[HALO, width + 1.25], [color, width]]) {
    Object.assign(context, { strokeStyle: style, lineWidth });
    context.stroke();
  }
}

function drawFace(canvas, face, overlay) {
  const size = canvas.clientWidth;
  canvas.width = canvas.height = Math.round(size * devicePixelRatio); // This also clears it.
  if (!overlay?.image.naturalWidth) return;
  const context = canvas.getContext("2d");
  const left = face * flight.face_px;
  const zoom = size / flight.face_px;
  const selectFaceMarkers = (markers) =>
    markers
      .filter(([column]) => Math.floor(column / flight.face_px) === face)
      .map(([column, row, radius, range_m]) =>
        [(column - left + 0.5) * zoom, (row + 0.5) * zoom, radius * zoom, range_m]);

  context.scale(canvas.width / size, canvas.width / size);
  context.drawImage(overlay.image, left, 0, flight.face_px, flight.face_px, 0, 0, size, size);
  for (const [x, y, radius, range_m] of flight.is_control_law ? [] : selectFaceMarkers(overlay.actual)) {
    const half = radius + 3;
    context.setLineDash(range_m < flight.range_m ? [] : [3, 3]);
    context.beginPath();
    context.rect(x - half, y - half, 2 * half, 2 * half);
    strokeWithHalo(context, ACTUAL, 1);
  }
  context.setLineDash([]);
  const rings = selectFaceMarkers(overlay.reported);
  for (const [x, y, radius] of rings) {
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
    strokeWithHalo(context, REPORTED, 1.5);
  }
  Object.assign(context, {
    font: "600 11px system-ui, sans-serif", textAlign: "center", lineJoin: "round",
    fillStyle: REPORTED, strokeStyle: HALO, lineWidth: 3,
  });
  for (const [x, y, radius, range_m] of rings) {
    const baseline = y - radius > 18 ? y - radius - 7 : y + radius + 15;
    const label = [range_m.toFixed(1), Math.min(Math.max(x, 14), size - 14), baseline];
    context.strokeText(...label);
    context.fillText(...label);
  }
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function drawMap({ drones, overlay }) {
  const toAttributes = ([x, y], xName, yName) => ({ [xName]: `${x}%`, [yName]: `${y}%` });
  const layer = getElement("overlay");
  const addElement = (tag, attributes) =>
    layer.append(setAttributes(document.createElementNS(layer.namespaceURI, tag), attributes));
  drones.forEach((position, drone) => setAttributes(dots[drone], toAttributes(position, "cx", "cy")));
  layer.replaceChildren();
  if (!canvases.length) return;
  const ego = drones[flight.drone];
  addElement("circle", { class: "end recorded", r: 5, ...toAttributes(ego, "cx", "cy") });
  if (!overlay) return;
  for (const position of overlay.reported_on_map) {
    addElement("circle", { class: "reported", r: 6.5, ...toAttributes(position, "cx", "cy") });
  }
  const tip = toAttributes(overlay.arrow_tip, "x2", "y2");
  addElement("line", { class: "arrow", ...toAttributes(ego, "x1", "y1"), ...tip });
}

function formatVelocity(overlay) {
  if (!overlay) return "No image at this time.";
  const parts = ["forward", "left", "up"].map((axis, i) => {
    const speed_m_s = overlay.velocity_flu_m_s[i];
    return `${axis}\u00a0${speed_m_s < 0 ? "\u2212" : "+"}${Math.abs(speed_m_s).toFixed(2)}`;
  });
  return `Policy output velocity (m/s): ${parts.join(", ")}`;
}

function showFrame(next) {
  index = next;
  const frame = frames[index];
  const time = `${frame.time_s.toFixed(1)} s`;
  slider.value = index;
  slider.setAttribute("aria-valuetext", time);
  getElement("clock").textContent = time;
  if (velocityLabel) velocityLabel.textContent = formatVelocity(frame.overlay);
  canvases.forEach((canvas, face) => drawFace(canvas, face, frame.overlay));
  drawMap(frame);
}

function pausePlayback() {
  cancelAnimationFrame(animation);
  animation = null;
  button.textContent = "Play";
}

function startPlayback() {
  const last = frames.length - 1;
  if (index === last) showFrame(0);
  const [from_s, start_ms] = [frames[index].time_s, performance.now()];
  const advanceFrame = (now_ms) => {
    const time_s = from_s + ((now_ms - start_ms) / 1000) * flight.speed;
    let next = index;
    while (next < last && frames[next + 1].time_s <= time_s) next += 1;
    if (next !== index) showFrame(next);
    if (index === last) pausePlayback();
    else animation = requestAnimationFrame(advanceFrame);
  };
  button.textContent = "Pause";
  animation = requestAnimationFrame(advanceFrame);
}

button.addEventListener("click", () => (animation === null ? startPlayback() : pausePlayback()));
slider.addEventListener("input", () => {
  pausePlayback();
  showFrame(slider.valueAsNumber);
});
addEventListener("resize", () => showFrame(index));
showFrame(0);
