const MOST_ZOOM = 16;
const PAN_STEP = 60;
const PANS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

class Viewer {
  // With a `storage`, the zoom and the greys last from one study to the next.
  constructor(figure, storage = {}) {
    Object.assign(this, { figure, storage });
    this.stage = figure.querySelector(".stage");
    this.views = all(".view", figure);
    this.sliders = Object.fromEntries(all("[data-filter]", figure).map((one) => [one.dataset.filter, one]));
    const { zoom = 1, x = 0, y = 0, inverted = false, greys = {} } = JSON.parse(storage.viewer ?? "{}");
    Object.assign(this, { view: 0, zoom, x, y, inverted });
    Object.entries(greys).forEach(([name, value]) => (this.sliders[name].value = value));
    this.draw();
    all(".film", figure).forEach((film) => (film.onload = film.onerror = () => this.draw()));
    figure.addEventListener("input", () => this.draw());
    figure.addEventListener("click", ({ target }) => {
      if (target.dataset.view) this.show(Number(target.dataset.view));
      if (target.dataset.press) this.press({ key: target.dataset.press });
    });
    // A click on the image or on a tool leaves the focus where the rater is typing.
    figure.addEventListener("mousedown", (event) => event.target.closest("label") || event.preventDefault());
    this.followPointers();
  }

  show(view) {
    Object.assign(this, { view, zoom: 1, x: 0, y: 0 });
    this.draw();
  }

  // The point `at`, from the stage's centre, stays where it is.
  zoomBy(factor, at = [0, 0]) {
    const change = Math.min(Math.max(this.zoom * factor, 1), MOST_ZOOM) / this.zoom;
    this.zoom *= change;
    this.panBy((at[0] - this.x) * (1 - change), (at[1] - this.y) * (1 - change));
  }

  panBy(x, y) {
    const { offsetWidth, offsetHeight } = this.views[this.view];
    const within = (shift, size, room) => {
      const most = Math.max(size * this.zoom - room, 0) / 2;
      return Math.min(Math.max(shift, -most), most);
    };
    this.x = within(this.x + x, offsetWidth, this.stage.clientWidth);
    this.y = within(this.y + y, offsetHeight, this.stage.clientHeight);
    this.draw();
  }

  press({ key, shiftKey }) {
    const slider = this.sliders[{ b: "brightness", c: "contrast" }[key.toLowerCase()]];
    if (slider) slider.stepUp(shiftKey ? -2 : 2);
    else if (shiftKey && key in PANS) this.panBy(...PANS[key].map((sign) => sign * PAN_STEP));
    else if (key === "+" || key === "=" || key === "-") this.zoomBy(key === "-" ? 1 / 1.4 : 1.4);
    else if (key === "v") this.show((this.view + 1) % this.views.length);
    else if (key === "i") this.inverted = !this.inverted;
    else if (key === "r") this.reset();
    else return false;
    this.draw();
    return true;
  }

  reset() {
    Object.values(this.sliders).forEach((slider) => (slider.value = 1));
    this.inverted = false;
    this.show(this.view);
  }

  followPointers() {
    const { stage } = this;
    const pointers = new Map();
    const place = (event) => {
      const box = stage.getBoundingClientRect();
      return [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
    };
    const distance = (one, other) => Math.hypot(one[0] - other[0], one[1] - other[1]) || 1;
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 400)), place(event)); // a trackpad's pinch sets Ctrl
    });
    stage.ondblclick = (event) => this.zoomBy(this.zoom > 1 ? 0 : 2.5, place(event));
    stage.onpointerdown = (event) => {
      stage.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, place(event));
    };
    stage.onlostpointercapture = (event) => pointers.delete(event.pointerId);
    stage.onpointermove = (event) => {
      const [before, now] = [pointers.get(event.pointerId), place(event)];
      if (!before) return;
      pointers.set(event.pointerId, now);
      const other = [...pointers.values()].find((one) => one !== now);
      if (other) this.zoomBy(distance(now, other) / distance(before, other), other);
      else this.panBy(now[0] - before[0], now[1] - before[1]);
    };
  }

  draw() {
    const find = (selector) => this.figure.querySelector(selector);
    const view = this.views[this.view];
    const film = view.querySelector(".film");
    const { naturalWidth: width, naturalHeight: height } = film;
    const { brightness, contrast } = this.sliders;
    const { zoom, x, y, inverted } = this;
    const greys = { brightness: brightness.value, contrast: contrast.value };
    this.storage.viewer = JSON.stringify({ zoom, x, y, inverted, greys });
    this.views.forEach((one) => (one.hidden = one !== view || !width));
    view.style.setProperty("--aspect", width / height || 1);
    view.style.transform = `translate(${x}px, ${y}px) scale(${zoom})`;
    film.style.filter = `invert(${Number(inverted)}) brightness(${brightness.value}) contrast(${contrast.value})`;
    all("[data-view]", this.figure).forEach((button, index) => button.setAttribute("aria-pressed", index === this.view));
    find("[data-press=i]").setAttribute("aria-pressed", inverted);
    find(".unreadable").hidden = !film.complete || width > 0;
    find(".resolution").textContent = width ? `${width} × ${height} pixels, zoom ${zoom.toFixed(1)}` : "";
  }
}

let viewer = all("figure.viewer").map((figure) => new Viewer(figure, sessionStorage))[0];
onShortcut((event) => viewer?.press(event));
