const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Calls `act` with each key that is not being typed into a field. It returns true if it used the key.
function onShortcut(act) {
  document.addEventListener("keydown", (event) => {
    const typing = event.target.matches("select, .search input");
    if (!(typing || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) && act(event)) {
      event.preventDefault();
    }
  });
}

// Gives the answer's text. An error's message is fit to show, and it has the answer's `status` if one came.
async function send(method, body, headers) {
  const answer = await fetch(location.href, { method, body, headers }).catch(() => {
    throw new Error("The app does not answer. Is cmas-jax review still running?");
  });
  if (!answer.ok) throw Object.assign(new Error(await answer.text()), { status: answer.status });
  return answer.text();
}

onShortcut((event) => {
  const link = all("[data-key]").find((one) => one.dataset.key === event.key);
  link?.click();
  return link;
});

all("[role=search] select").forEach((select) => (select.onchange = () => select.form.requestSubmit()));
all("[data-confirm]").forEach((button) => (button.onclick = () => confirm(button.dataset.confirm)));
all("[data-copy]").forEach((button) => {
  button.onclick = () => navigator.clipboard.writeText(button.dataset.copy).then(() => (button.textContent = "Copied"));
});
