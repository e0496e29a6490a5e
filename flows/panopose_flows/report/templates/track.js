// Reads the page's data, and ties the drawings to the pointer and to each other.

function readWalk() {
  const walk = JSON.parse(document.getElementById("data").textContent);
  const unpack = (text, Type = Float32Array) => {
    const letters = atob(text), bytes = new Uint8Array(letters.length);
    for (let k = 0; k < bytes.length; k++) bytes[k] = letters.charCodeAt(k);
    return new Type(bytes.buffer);
  };
  const types = { colours: Uint8Array, normals: Int8Array, radii: Uint8Array };
  for (const key of ["inliers", "errors", "sharpness", "centres", "points", "colours", "normals", "radii"]) {
    if (typeof walk[key] === "string") walk[key] = unpack(walk[key], types[key]);
  }
  for (const stroke of walk.strokes ?? []) stroke.lines = stroke.lines.map((line) => [...unpack(line)]);
  return walk;
}

/** Finds and rings frames in a view of the path. `projection` gives the function from a point to its pixel. */
class PathView {
  static PICK_PIXELS = 14;

  constructor(element, projection) {
    Object.assign(this, { element, projection, ring: element.querySelector(".ring") });
  }

  pixel(frame, project = this.projection()) {
    const centre = [...walk.centres.subarray(3 * frame, 3 * frame + 3)];
    return Number.isFinite(centre[0]) ? project(centre) : null;
  }

  frameAt(x, y) {
    const project = this.projection();
    let nearest = null, least = PathView.PICK_PIXELS;
    for (const frame of walk.names.keys()) {
      const pixel = this.pixel(frame, project), distance = pixel ? Math.hypot(pixel[0] - x, pixel[1] - y) : Infinity;
      if (distance < least) [nearest, least] = [frame, distance];
    }
    return nearest;
  }

  mark(frame) {
    const pixel = frame === null ? null : this.pixel(frame);
    this.ring.hidden = !pixel;
    if (pixel) Object.assign(this.ring.style, { left: `${pixel[0]}px`, top: `${pixel[1]}px` });
  }
}

function aboveView(element) {
  return new PathView(element, () => {
    const { clientWidth: width, clientHeight: height } = element, scale = walk.scale * width;
    return ([x, y]) => [width / 2 + scale * x, height / 2 - scale * y];
  });
}

function orbitView(element) {
  document.getElementById("no-webgl").hidden = true;
  document.getElementById("turning").hidden = false;
  const view = new PathView(element, () => orbit.projection());
  const orbit = new Orbit(element, walk, () => view.mark(pointedAt));
  return view;
}

function describe(frame) {
  const error = Number.isFinite(walk.errors[frame]) ? `, error ${+walk.errors[frame].toPrecision(2)}°` : "";
  const status = walk.legend[walk.kinds[frame]].name, sharpness = +walk.sharpness[frame].toPrecision(3);
  return `${walk.names[frame]}\n${status}, ${walk.inliers[frame]} inliers${error}\nsharpness ${sharpness}`;
}

function pointAt(frame, event) {
  tip.hidden = frame === null;
  if (frame !== null) {
    tip.textContent = describe(frame);
    tip.style.left = "0";
    tip.style.left = `${Math.min(event.clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 6)}px`;
    tip.style.top = `${Math.max(event.clientY - tip.offsetHeight - 12, 0)}px`;
  }
  if (frame !== pointedAt) drawings.forEach((drawing) => drawing.mark(frame));
  pointedAt = frame;
}

function show(drawing) {
  const { element } = drawing;
  const point = (event) => {
    const { left, top } = element.getBoundingClientRect();
    const isDragging = element === orbit && event.type === "pointermove" && event.buttons;
    pointAt(isDragging ? null : drawing.frameAt(event.clientX - left, event.clientY - top), event);
  };
  element.addEventListener("pointermove", point);
  element.addEventListener("pointerdown", point);
  element.addEventListener("pointerleave", (event) => event.pointerType === "touch" || pointAt(null));
  drawings.push(drawing);
  drawing.mark(null);
}

const walk = readWalk(), drawings = [];
const [orbit, above, quality, tip] = ["orbit", "above", "quality", "tip"].map((id) => document.getElementById(id));
let pointedAt = null;

addEventListener("scroll", () => pointAt(null));
addEventListener("resize", () => drawings.forEach((drawing) => drawing.mark(pointedAt)));
show(new Quality(quality, walk));
if (above) show(aboveView(above));
if (orbit && document.createElement("canvas").getContext("webgl2")) show(orbitView(orbit));
