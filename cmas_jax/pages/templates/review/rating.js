const MOST_ERRORS = 99;
const RETRY_MILLISECONDS = 2000;
const STALE = 409;

function startRating(form) {
  const find = (selector) => form.querySelector(selector);
  const rows = all("[data-row]", form).map((row) => all("input", row));
  const isRank = (input) => input.type === "radio";
  const read = () =>
    all(".rated", form).map((report) => ({
      rank: Number(report.querySelector(":checked")?.value) || null,
      counts: all(".count input", report).map((count) => Number(count.value)),
    }));

  let reports = read();
  let finished = form.dataset.finished === "true";
  let replaces = Number(form.dataset.rating); // the saved rating that this page stands on
  let saving = Promise.resolve(true);
  let [changes, saved] = [0, 0];
  let stale = false;
  let typingIn = null;
  const earlier = []; // each state that Undo goes back to, with the box that then changed

  function say(text, bad = false) {
    find("#status").textContent = text;
    find("#status").classList.toggle("bad", bad);
  }

  function show() {
    all(".rated", form).forEach((report, at) => {
      all(".rank input", report).forEach((input) => (input.checked = Number(input.value) === reports[at].rank));
      all(".count input", report).forEach((input, kind) => (input.value = reports[at].counts[kind] || ""));
    });
  }

  // One at a time, so that an older state never overtakes a newer one. Gives whether all is saved.
  function save() {
    return (saving = saving.then(async () => {
      const sent = changes;
      if (stale || saved === sent) return !stale;
      try {
        const body = JSON.stringify({ replaces, finished, reports });
        replaces = Number(await send("PUT", body, { "Content-Type": "application/json" }));
      } catch (error) {
        say(`Not saved. ${error.message}`, true);
        if (error.status === STALE) lock();
        return false;
      }
      saved = sent;
      if (saved === changes) say("Saved");
      return true;
    }));
  }

  // This page holds an older state than the file does, so nothing on it may be saved.
  function lock() {
    stale = true;
    all(".rated", form).forEach((report) => (report.inert = true));
    all(".actions > *", form).forEach((action) => (action.hidden = action.id !== "reload"));
    find("#undo").disabled = find(".primary").disabled = true;
  }

  function changed() {
    changes += 1;
    if (!stale) say("Saving…");
    find("#undo").disabled = !earlier.length;
    return save();
  }

  // The digits of one count are one step to undo.
  function edited(input, typed = false) {
    if (!(typed && typingIn === input)) earlier.push({ reports, input });
    [reports, typingIn] = [read(), typed ? input : null];
    changed();
  }

  function undo() {
    const step = earlier.pop();
    reports = step.reports;
    finished &&= reports.every(({ rank }) => rank);
    show();
    focus(step.input);
    changed();
  }

  // A count is selected, so that typing replaces it.
  function focus(input) {
    const target = (isRank(input) && input.closest(".rank").querySelector(":checked")) || input;
    typingIn = null;
    target.focus({ preventScroll: true });
    target.select();
    target.closest(".rated").scrollIntoView({ block: "nearest" });
    target.scrollIntoView({ block: "nearest" });
  }

  function moveTo(row, column) {
    const input = rows[row]?.[isRank(rows[row][0]) ? 0 : column];
    if (input) focus(input);
  }

  form.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const row = rows.findIndex((inputs) => inputs.includes(target));
    const isDigit = /^\d$/.test(key);
    if (row < 0 || event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && !isDigit)) return;
    const column = isRank(target) ? 0 : rows[row].indexOf(target);
    const step = key === "ArrowUp" || key === "ArrowLeft" ? -1 : 1;
    if (key === "ArrowUp" || key === "ArrowDown") moveTo(row + step, column);
    else if (!isRank(target) && (key === "ArrowLeft" || key === "ArrowRight")) moveTo(row, column + step);
    else if (isRank(target) && isDigit && rows[row][key - 1]) {
      rows[row][key - 1].click();
      focus(target.closest(".rated").nextElementSibling.querySelector(".rank input") ?? target);
    } else return;
    event.preventDefault();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== (event.ctrlKey || event.metaKey ? "z" : "u")) return;
    event.preventDefault();
    find("#undo").click();
  });
  form.addEventListener("input", ({ target }) => {
    if (isRank(target)) return edited(target);
    const digits = target.value.normalize("NFKC"); // an input method may type them at full width
    if (/^\d*$/.test(digits) && Number(digits) <= MOST_ERRORS) {
      target.value = Number(digits) || "";
      return edited(target, true);
    }
    show();
    focus(target);
    say(`A count is a number from 0 to ${MOST_ERRORS}.`, true);
  });
  form.addEventListener("focusin", () => (typingIn = null));
  // The focus goes to the count and not to its button, where Enter would add to it again.
  form.addEventListener("click", ({ target }) => {
    if (target.id === "undo") undo();
    const input = target.closest(".count")?.querySelector("input");
    if (!input) return;
    const count = Number(input.value) + Number(target.dataset.add);
    if (count >= 0 && count <= MOST_ERRORS) {
      input.value = count || "";
      edited(input);
    }
    focus(input);
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const unranked = all(".rated", form).find((report) => !report.querySelector(":checked"));
    if (unranked) {
      focus(unranked.querySelector(".rank input"));
      if (await saving) say(`${unranked.ariaLabel} has no rank yet.`, true);
      return;
    }
    finished = true;
    if (await changed()) location.assign(form.dataset.next);
  });
  all("[data-key]", form).forEach((link) =>
    link.addEventListener("click", async (event) => {
      event.preventDefault();
      if (stale || (await save())) location.assign(link.href);
    }),
  );
  setInterval(() => find("#status.bad") && save(), RETRY_MILLISECONDS);
  addEventListener("beforeunload", (event) => stale || saved === changes || event.preventDefault());
}

all("#rating").forEach(startRating);
