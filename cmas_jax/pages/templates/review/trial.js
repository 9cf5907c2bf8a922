const REFUSED = 422;

function startTrial(trial) {
  const find = (selector) => trial.querySelector(selector);
  let files = [];
  let id = trial.dataset.id;
  let confirmed = {}; // the doubts about these files that the user has overruled
  let shownStop; // where the dial stood for the report on the page
  let latest = 0;

  function say(status, problem = "") {
    trial.setAttribute("aria-busy", Boolean(status));
    find("#status").textContent = status;
    find("#problem").textContent = problem;
    find("#problem").hidden = !problem;
  }

  // No report may stay beside another study's image, or its error.
  const dropZone = find(".drop");
  function clear() {
    find(".viewer").replaceWith(dropZone);
    all(".files, .dial, .parts", trial).forEach((part) => part.replaceChildren());
    all(".dial, .legend, #anyway", trial).forEach((part) => (part.hidden = true));
    viewer = undefined;
  }

  function put(written, fresh) {
    const page = new DOMParser().parseFromString(written, "text/html");
    const pressed = find(".finding[aria-pressed=true] b")?.textContent;
    find(".parts [aria-pressed=true]")?.click();
    const parts = fresh ? [".viewer", ".files", ".dial", ".parts"] : [".parts"];
    parts.forEach((part) => find(part).replaceWith(page.querySelector(part)));
    if (fresh) viewer = new Viewer(find(".viewer"));
    find(".legend").hidden = !find(".part");
    all(".finding", trial).find((one) => one.querySelector("b").textContent === pressed)?.click();
  }

  // Shows the dial's setting, and gives the fields that ask for it. The run's own setting needs none.
  function readDial() {
    const dial = find("#dial");
    const [setting, own] = [Number(dial.dataset.stops.split(" ")[dial.value]), dial.value === dial.defaultValue];
    find(".dial output").value = dial.ariaValueText = own ? `${setting}, the run’s own` : setting;
    find("#own-setting").disabled = own;
    return own ? {} : { [dial.name]: setting };
  }

  // If the dial has `moved`, only the report changes. Otherwise all begins anew.
  async function write(moved = false) {
    const [ticket, stop] = [++latest, find("#dial")?.value];
    if (!moved) clear();
    const form = new FormData();
    const [run, indication] = [find("#run").value, find("#indication").value];
    const fields = { run, id, indication, ...confirmed, ...(moved && { keep_images: 1, ...readDial() }) };
    Object.entries(fields).forEach(([name, value]) => form.append(name, value));
    say(moved ? "Writing again…" : "Reading the image. The first report takes longest…");
    try {
      (await Promise.all(files)).forEach((file) => form.append("images", file));
      const written = await send("POST", form);
      if (ticket !== latest) return;
      put(written, !moved);
      shownStop = moved ? stop : find("#dial")?.value;
      say("");
    } catch (error) {
      if (ticket !== latest) return;
      if (moved) find("#dial").value = shownStop;
      find("#anyway").hidden = error.status !== REFUSED;
      say("", moved ? `The dial is back at the setting of the report below. ${error.message}` : error.message);
    }
    if (find("#dial")) readDial();
  }

  // A browser refuses to send a file again once it has changed on the disk, so the page keeps a copy.
  async function inMemory(file, totalBytes) {
    const most = trial.dataset.mostBytes;
    if (totalBytes > most) throw new Error(`The upload is over the limit of ${most / 2 ** 20} MiB.`);
    const content = await file.arrayBuffer().catch(() => {
      throw new Error(`${file.name} cannot be read. If it is a folder, drop the files in it.`);
    });
    return new File([content], file.name);
  }

  function take(chosen) {
    if (!chosen.length) return;
    if (id || files.length) find("#indication").value = ""; // it was the last study's
    const totalBytes = chosen.reduce((sum, file) => sum + file.size, 0);
    [files, id, confirmed] = [chosen.map((file) => inMemory(file, totalBytes)), "", {}];
    find("#back")?.remove();
    if (trial.dataset.id) document.querySelector(".run b").textContent = document.title = "Try an image";
    history.replaceState(null, "", location.pathname);
    write();
  }

  trial.addEventListener("input", ({ target }) => target.id === "dial" && readDial());
  trial.addEventListener("change", ({ target }) => {
    if (target.id === "dial") write(true);
    if (target.matches("#run, #indication") && (id || files.length)) write();
    if (target.id === "files") {
      take([...target.files]);
      target.value = ""; // so that the same file can be chosen again
    }
  });
  trial.addEventListener("click", ({ target }) => {
    const { remove, confirms } = target.dataset;
    if (target.closest(".finding") && viewer.view) viewer.show(0);
    if (remove) files.splice(remove, 1);
    if (confirms) confirmed[confirms] = 1;
    if (remove || confirms) write();
    if (target.id === "own-setting") {
      find("#dial").value = find("#dial").defaultValue;
      write(true);
    }
  });
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    take([...event.dataTransfer.files]);
  });
  if (id) write();
}

all("#trial").forEach(startTrial);
