function startTrial(trial) {
  const find = (selector) => trial.querySelector(selector);
  let files = [];
  let id = trial.dataset.id;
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
    find(".parts").replaceChildren();
    find(".dial").hidden = find(".legend").hidden = true;
    viewer = undefined;
  }

  function put(written) {
    const page = new DOMParser().parseFromString(written, "text/html");
    const fresh = Boolean(page.querySelector(".viewer"));
    const pressed = find(".finding[aria-pressed=true] b")?.textContent;
    find(".parts [aria-pressed=true]")?.click();
    for (const part of fresh ? [".viewer", ".dial", ".parts"] : [".parts"]) find(part).replaceWith(page.querySelector(part));
    if (fresh) viewer = new Viewer(find(".viewer"));
    find(".legend").hidden = false;
    all(".finding", trial).find((one) => one.querySelector("b").textContent === pressed)?.click();
  }

  // With no `setting`, all begins anew. Otherwise only the report changes.
  async function write(setting) {
    const ticket = ++latest;
    if (!setting) clear();
    if (files.reduce((sum, file) => sum + file.size, 0) > trial.dataset.mostBytes) {
      return say("", `The upload is over the limit of ${trial.dataset.mostBytes / 2 ** 20} MiB.`);
    }
    const form = new FormData();
    const [run, indication] = [find("#run").value, find("#indication").value];
    const fields = { run, id, indication, ...(setting && { keep_images: 1, ...setting }) };
    Object.entries(fields).forEach(([name, value]) => form.append(name, value));
    files.forEach((file) => form.append("images", file));
    say(setting ? "Writing again…" : "Reading the image. The first report takes longest…");
    try {
      const written = await send("POST", form);
      if (ticket !== latest) return;
      put(written);
      say("");
    } catch (error) {
      if (ticket === latest) say("", error.message);
    }
  }

  function take(chosen) {
    if (!chosen.length) return;
    if (id || files.length) find("#indication").value = ""; // it was the last study's
    [files, id] = [[...chosen], ""];
    find("#back")?.remove();
    if (trial.dataset.id) document.querySelector(".run b").textContent = document.title = "Try an image";
    history.replaceState(null, "", location.pathname);
    write();
  }

  function showSetting(own) {
    const output = find(".dial output");
    output.dataset.own ??= output.value;
    output.value = own ? output.dataset.own : find("#dial").value;
    find("#own-setting").disabled = own;
  }

  trial.addEventListener("input", ({ target }) => target.id === "dial" && showSetting(false));
  trial.addEventListener("change", ({ target }) => {
    if (target.id === "dial") write({ [target.name]: target.value });
    if (target.matches("#run, #indication") && (id || files.length)) write();
    if (target.id === "files") {
      take(target.files);
      target.value = ""; // so that the same file can be chosen again
    }
  });
  trial.addEventListener("click", ({ target }) => {
    if (target.closest(".finding") && viewer.view) viewer.show(0);
    if (target.id === "own-setting") {
      find("#dial").value = find("#dial").defaultValue;
      showSetting(true);
      write({});
    }
  });
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    take(event.dataTransfer.files);
  });
  if (id) write();
}

all("#trial").forEach(startTrial);
