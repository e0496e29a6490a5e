// The path and the points in a view that turns. deck.gl draws them, and follows the mouse, fingers and keys.

/**
 * Draws each point as large as its normal is long, but for those above `cut` and, unless `backs`, those that are seen
 * from behind, such as the ceiling and the near walls.
 */
function surfaceLayer(props) {
  const hiding = {
    name: "hiding",
    uniformTypes: { cut: "f32", backs: "f32" },
    vs: `layout(std140) uniform hidingUniforms {
      float cut;
      float backs;
    } hiding;
    float radius;`,
  };
  const inject = {
    "vs:#main-start": "radius = max(length(instanceNormals), 0.8 / project.scale);",
    "vs:DECKGL_FILTER_SIZE": "size *= radius;",
    "vs:#main-end": `
      vec3 sight = normalize(project.cameraPosition - geometry.position.xyz);
      bool isBehind = dot(normalize(instanceNormals), sight) < -0.05 && hiding.backs == 0.0;
      if (isBehind || instancePositions.z > hiding.cut) gl_Position = vec4(2.0, 2.0, 2.0, 1.0);`,
  };

  class SurfaceLayer extends deck.PointCloudLayer {
    static layerName = "SurfaceLayer";

    getShaders() {
      const shaders = super.getShaders();
      return { ...shaders, modules: [...shaders.modules, hiding], inject };
    }

    draw(options) {
      this.setShaderModuleProps({ hiding: { cut: this.props.cut, backs: +this.props.backs } });
      super.draw(options);
    }
  }
  return new SurfaceLayer({ ...props, sizeUnits: "common", pointSize: 1 });
}

function cloudLayer({ points, colours, normals, radii, largest }) {
  const attributes = { getPosition: { value: points, size: 3 }, getColor: { value: colours, size: 3, normalized: true } };
  const props = { id: "cloud", data: { length: points.length / 3, attributes }, material: { unlit: true } };
  if (!normals) return new deck.PointCloudLayer({ ...props, pointSize: props.data.length < 2000 ? 2 : 1.3 });
  const scaled = (value, k) => (value / 127) * ((radii[Math.floor(k / 3)] || 1) / 255) * largest;
  attributes.getNormal = { value: Float32Array.from(normals, scaled), size: 3 };
  return surfaceLayer(props);
}

/** They ignore depth, so that the path shows through walls. */
function strokeLayers({ colour, width, lines }, number) {
  const rgb = colour.match(/\w\w/g).map((digits) => parseInt(digits, 16));
  const shared = { billboard: true, parameters: { depthCompare: "always", depthWriteEnabled: false } };
  const [paths, dots] = [lines.filter((line) => line.length > 3), lines.filter((line) => line.length === 3)];
  const pathProps = { getPath: (line) => line, getColor: rgb, getWidth: width, widthUnits: "pixels" };
  const dotProps = { getPosition: (dot) => dot, getFillColor: rgb, getRadius: width / 2, radiusUnits: "pixels" };
  return [
    paths.length && new deck.PathLayer({ id: `paths-${number}`, data: paths, ...shared, ...pathProps, jointRounded: true }),
    dots.length && new deck.ScatterplotLayer({ id: `dots-${number}`, data: dots, ...shared, ...dotProps }),
  ];
}

class Orbit {
  static VIEW = { orbitAxis: "Z", fovy: 30, near: 0.02, far: 2000 };

  /** `moved` is called after each drawing. */
  constructor(element, walk, moved) {
    const [cut, backs] = ["cut", "backs"].map((id) => document.getElementById(id));
    const cloud = cloudLayer(walk), [grid, ...strokes] = walk.strokes.map(strokeLayers), top = walk.extent[2];
    const layers = () => {
      const height = cut && cut.valueAsNumber < 1 ? cut.valueAsNumber * top : 1e30;
      return [grid, cloud.clone({ cut: height, backs: Boolean(backs?.checked) }), strokes];
    };
    if (cut) cut.value = (walk.cut ?? top) / top;
    Object.assign(this, { element, walk });
    this.deck = new deck.Deck({
      canvas: element.querySelector("canvas"),
      views: new deck.OrbitView(Orbit.VIEW),
      viewState: this.home(),
      onViewStateChange: ({ viewState }) => this.deck.setProps({ viewState }),
      controller: { doubleClickZoom: false, scrollZoom: { speed: 0.004 } },
      useDevicePixels: Math.min(devicePixelRatio, 2),
      layers: layers(),
      onAfterRender: moved,
    });
    for (const input of [cut, backs]) input?.addEventListener("input", () => this.deck.setProps({ layers: layers() }));
    element.addEventListener("dblclick", () => this.deck.setProps({ viewState: this.home() }));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  /** Steep enough to see over a room's walls, and as near as shows the whole box. */
  home() {
    const { clientWidth: width, clientHeight: height } = this.element, [x, y, z] = this.walk.extent;
    const state = { target: [0, 0, 0], rotationOrbit: 20, rotationX: 52, zoom: Math.log2(height / Math.hypot(x, y, z)) };
    const corners = [-x, x].flatMap((x) => [-y, y].flatMap((y) => [-z, z].map((z) => [x, y, z])));
    for (let round = 0; round < 4; round++) {
      const viewport = new deck.OrbitViewport({ ...Orbit.VIEW, ...state, width, height });
      const pixels = corners.map((corner) => viewport.project(corner));
      const reach = Math.max(...pixels.flatMap(([x, y]) => [2 * x / width - 1, 2 * y / height - 1].map(Math.abs)));
      state.zoom -= 0.8 * Math.log2(reach / 1.15);
    }
    return { ...state, minZoom: state.zoom - 4, maxZoom: state.zoom + 12 };
  }

  /** A function from a point to its pixel, or to null behind the eye. */
  projection() {
    const [viewport] = this.deck.isInitialized ? this.deck.getViewports() : [];
    return (point) => {
      const pixel = viewport?.project(point);
      return pixel && Math.abs(pixel[2]) < 1 ? pixel : null;
    };
  }
}
