// The path and the points in a view that turns. deck.gl draws them, and follows the mouse, fingers and keys.

const CLOUD_SHADERS = {
  vs: `#version 300 es
    in vec3 positions, normals, colours;
    in float radii;
    out vec3 colour;
    void main() {
      vec4 position;
      gl_Position = project_position_to_clipspace(positions, vec3(0.0), vec3(0.0), position);
      float pixels = radii * cloud.largest * project.scale * project.focalDistance / gl_Position.w;
      gl_PointSize = 2.0 * max(pixels, cloud.leastPixels) * project.devicePixelRatio;
      bool isBehind = dot(normals, normalize(project.cameraPosition - position.xyz)) < -0.05;
      if ((isBehind && cloud.backs == 0.0) || positions.z > cloud.cut) gl_Position = vec4(2.0, 2.0, 2.0, 1.0);
      colour = colours;
    }`,
  fs: `#version 300 es
    precision mediump float;
    in vec3 colour;
    out vec4 fragColor;
    void main() {
      if (length(gl_PointCoord - 0.5) > 0.5) discard;
      fragColor = vec4(colour, 1.0);
    }`,
};
const CLOUD_UNIFORMS = {
  name: "cloud",
  uniformTypes: { largest: "f32", leastPixels: "f32", cut: "f32", backs: "f32" },
  vs: `layout(std140) uniform cloudUniforms {
    float largest;
    float leastPixels;
    float cut;
    float backs;
  } cloud;`,
};

/**
 * A disc for each point, but for those above `cut` and, unless `backs`, those that are seen from behind, such as the
 * ceiling and the near walls. deck.gl's PointCloudLayer has one size for all, and draws an instance for each point,
 * which takes seconds without a GPU.
 */
function cloudLayer({ points, colours, normals, radii, largest }) {
  const count = points.length / 3, leastPixels = normals ? 0.8 : count < 2000 ? 2 : 1.3;
  const shares = (values, most, size) => {
    return { size, value: new Float32Array(values ?? size * count).map((value) => value / most) };
  };

  class CloudLayer extends deck.Layer {
    static layerName = "CloudLayer";

    initializeState() {
      const attributes = {
        positions: { size: 3, value: points },
        normals: shares(normals, 127, 3),
        colours: shares(colours, 255, 3),
        radii: shares(radii, 255, 1),
      };
      this.state.model = new luma.Model(this.context.device, {
        ...this.getShaders({ ...CLOUD_SHADERS, modules: [deck.project32, CLOUD_UNIFORMS] }),
        geometry: new luma.Geometry({ topology: "point-list", vertexCount: count, attributes }),
        isInstanced: false,
      });
    }

    draw(options) {
      this.setShaderModuleProps({ cloud: { largest, leastPixels, cut: this.props.cut, backs: +this.props.backs } });
      super.draw(options);
    }
  }
  return new CloudLayer({ id: "cloud" });
}

/** They ignore depth, so that the path shows through walls. */
function strokeLayers({ colour, width, lines }, number) {
  const rgb = colour.match(/\w\w/g).map((digits) => parseInt(digits, 16));
  const shared = { billboard: true, parameters: { depthCompare: "always", depthWriteEnabled: false } };
  const [paths, dots] = [lines.filter((line) => line.length > 3), lines.filter((line) => line.length === 3)];
  const size = { getWidth: width, widthUnits: "pixels", widthScale: 0.6 }; // deck.gl widens them by the focal distance
  const pathProps = { getPath: (line) => line, getColor: rgb, jointRounded: true, ...size };
  const dotProps = { getPosition: (dot) => dot, getFillColor: rgb, getRadius: width / 2, radiusUnits: "pixels" };
  return [
    paths.length && new deck.PathLayer({ id: `paths-${number}`, data: paths, ...shared, ...pathProps }),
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
      return [grid, walk.points.length && cloud.clone({ cut: height, backs: Boolean(backs?.checked) }), strokes];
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
    const zoom = Math.log2(height / Math.hypot(x, y, z));
    const state = { target: [0, 0, 0], rotationOrbit: this.walk.azimuth, rotationX: 52, zoom };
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
