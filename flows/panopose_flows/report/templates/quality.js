// A curve for each measure of the frames, above a strip of their status.

/** The largest of 1, 2, 5, 10, … that does not exceed `length`. */
function roundLength(length) {
  const decade = 10 ** Math.floor(Math.log10(length));
  return +(decade * ([5, 2].find((step) => step * decade <= length) ?? 1)).toPrecision(1);
}

/** The canvas's context, cleared, in CSS pixels. */
function blankContext(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(context, { font: "12px system-ui, sans-serif", lineJoin: "round", lineCap: "round" });
}

/** Null pixels break the line. */
function stroke(context, pixels, colour, width) {
  context.beginPath();
  pixels.forEach((pixel, k) => pixel && (pixels[k - 1] ? context.lineTo(...pixel) : context.moveTo(...pixel)));
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
}

function ring(context, pixel, radius, colour, width) {
  if (!pixel) return;
  context.beginPath();
  context.arc(...pixel, radius, 0, 2 * Math.PI);
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
}

class Quality {
  static LABEL = 22;
  static STRIP = 16;
  static AXIS = 20;

  constructor(canvas, walk) {
    Object.assign(this, { element: canvas, canvas, walk, left: 46, count: walk.names.length });
    this.curves = [
      { title: "Inliers", values: walk.inliers },
      { title: "Reprojection error, °", values: walk.errors },
      { title: "Sharpness", values: walk.sharpness },
    ];
  }

  get step() {
    return (this.canvas.clientWidth - this.left) / this.count;
  }

  x(frame) {
    return this.left + (frame + 0.5) * this.step;
  }

  frameAt(x) {
    return x < this.left ? null : Math.min(Math.floor((x - this.left) / this.step), this.count - 1);
  }

  mark(pointedAt) {
    const { LABEL, STRIP, AXIS } = Quality, context = blankContext(this.canvas);
    const bottom = this.canvas.clientHeight - AXIS, band = (bottom - STRIP - LABEL) / this.curves.length;
    this.curves.forEach((curve, k) => this.drawCurve(context, curve, k * band + LABEL, band - LABEL - 8));
    this.label(context, "Status", this.left, bottom - STRIP - 7, "left", "#1d2939");
    this.drawStatus(context, bottom - STRIP);
    const room = Math.floor((this.canvas.clientWidth - this.left) / 16);
    const short = (name) => (name.length > room ? `…${name.slice(-room)}` : name);
    this.label(context, short(this.walk.names[0]), this.left, bottom + 15, "left");
    this.label(context, short(this.walk.names.at(-1)), this.canvas.clientWidth, bottom + 15, "right");
    if (pointedAt !== null) stroke(context, [[this.x(pointedAt), LABEL], [this.x(pointedAt), bottom]], "#1d2939", 1);
  }

  drawCurve(context, { title, values }, top, height) {
    const most = values.reduce((most, value) => (value > most ? value : most), 0), right = this.canvas.clientWidth;
    const unit = roundLength((most || 1) / 2), ceiling = +(Math.ceil((most || 1) / unit) * unit).toPrecision(3);
    const y = (value) => top + height * (1 - value / ceiling);
    this.label(context, title, this.left, top - 7, "left", "#1d2939");
    for (const level of [0, ceiling]) {
      stroke(context, [[this.left, y(level)], [right, y(level)]], "#e4e7ec", 1);
      this.label(context, level, this.left - 8, y(level) + 4, "right");
    }
    const pixels = Array.from(values, (value, frame) => (Number.isFinite(value) ? [this.x(frame), y(value)] : null));
    stroke(context, pixels, "#2563eb", this.step < 1 ? 1 : 1.5);
    if (this.step > 8) for (const pixel of pixels) ring(context, pixel, 1, "#2563eb", 2.5);
  }

  /** A frame is at least two pixels wide, so that one lost among thousands shows. */
  drawStatus(context, top) {
    const width = Math.max(this.step - (this.step > 5), 2);
    this.walk.legend.forEach(({ colour }, kind) => {
      context.fillStyle = colour;
      this.walk.kinds.forEach((own, frame) => {
        if (own === kind) context.fillRect(this.x(frame) - width / 2, top, width, Quality.STRIP);
      });
    });
  }

  label(context, text, x, y, textAlign, fillStyle = "#5b6678") {
    Object.assign(context, { textAlign, fillStyle }).fillText(text, x, y);
  }
}
