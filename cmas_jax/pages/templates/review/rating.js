const MOST_ERRORS = 9;
const RETRY_MILLISECONDS = 2000;

function startRating(form) {
  const status = form.querySelector("#status");
  const rows = all("[data-row]", form).map((row) => all("input", row));
  let finished = form.dataset.finished === "true";
  let saving = Promise.resolve(true);
  let [changes, saved] = [0, 0];

  function say(text, bad = false) {
    status.textContent = text;
    status.classList.toggle("bad", bad);
  }

  // One at a time, so that an older state never overtakes a newer one. Gives whether all is saved.
  function save() {
    return (saving = saving.then(async () => {
      const sent = changes;
      if (saved === sent) return true;
      const reports = all(".rated", form).map((report) => ({
        rank: Number(report.querySelector(":checked")?.value) || null,
        counts: all(".count input", report).map((count) => Number(count.value)),
      }));
      try {
        const body = JSON.stringify({ seal: form.dataset.seal, finished, reports });
        await send("PUT", body, { "Content-Type": "application/json" });
      } catch (error) {
        say(`Not saved. ${error.message}`, true);
        return false;
      }
      saved = sent;
      if (saved === changes) say("Saved");
      return true;
    }));
  }

  function change() {
    changes += 1;
    say("Saving…");
    return save();
  }

  function setCount(input, count) {
    input.value = Math.min(Math.max(count, 0), MOST_ERRORS) || "";
    change();
  }

  function moveTo(row, column) {
    const inputs = rows[row] ?? [];
    const target = inputs[0]?.type === "radio" ? (inputs.find((one) => one.checked) ?? inputs[0]) : inputs[column];
    target?.focus({ preventScroll: true });
    target?.closest(".rated").scrollIntoView({ block: "nearest" });
    target?.scrollIntoView({ block: "nearest" });
  }

  form.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const row = rows.findIndex((inputs) => inputs.includes(target));
    const isDigit = /^\d$/.test(key);
    if (row < 0 || event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && !isDigit)) return;
    const isRank = target.type === "radio";
    const column = isRank ? 0 : rows[row].indexOf(target);
    if (key === "ArrowUp" || key === "ArrowDown") moveTo(row + (key === "ArrowUp" ? -1 : 1), column);
    else if (isRank && isDigit && rows[row][key - 1]) {
      rows[row][key - 1].click();
      moveTo(rows[row + 1] ? row + 1 : row, 0);
    } else if (isRank) return;
    else if (key === "ArrowLeft" || key === "ArrowRight") moveTo(row, column + (key === "ArrowLeft" ? -1 : 1));
    else if (isDigit || key === "Backspace" || key === "Delete") setCount(target, isDigit ? Number(key) : 0);
    else return;
    event.preventDefault();
  });
  // An input method types without telling which key.
  form.addEventListener("input", ({ target, data }) => {
    if (target.type === "radio") return change();
    const digits = (target.value + (data ?? "")).normalize("NFKC").replace(/\D/g, "");
    setCount(target, Number(digits.slice(-1)));
  });
  form.addEventListener("click", ({ target }) => {
    if (!target.dataset.add) return;
    const input = target.parentElement.querySelector("input");
    setCount(input, Number(input.value) + Number(target.dataset.add));
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const unranked = rows.findIndex((inputs) => inputs[0].type === "radio" && !inputs.some((one) => one.checked));
    if (unranked >= 0) {
      moveTo(unranked, 0);
      if (await saving) say(`${rows[unranked][0].closest(".rated").ariaLabel} has no rank yet.`, true);
      return;
    }
    finished = true;
    if (await change()) location.assign(form.dataset.next);
  });
  all("[data-key]", form).forEach((link) =>
    link.addEventListener("click", async (event) => {
      event.preventDefault();
      if (await save()) location.assign(link.href);
    }),
  );
  setInterval(() => status.classList.contains("bad") && save(), RETRY_MILLISECONDS);
  addEventListener("beforeunload", (event) => saved === changes || event.preventDefault());
}

all("#rating").forEach(startRating);
