const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// The token is in a cookie by now. Without it, the address can be passed on as a link.
const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

// Calls `act` with each key that is not being typed into a field. It returns true if it used the key.
function onShortcut(act) {
  document.addEventListener("keydown", (event) => {
    const typing = event.target.matches("select, [type=search], [name=rater]");
    if (!(typing || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) && act(event)) {
      event.preventDefault();
    }
  });
}

// Gives the answer's text. An error's message is fit to show.
async function send(method, body, headers) {
  const answer = await fetch(location.href, { method, body, headers }).catch(() => {
    throw new Error("The app does not answer. Is cmas-jax review still running?");
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.text();
}

onShortcut((event) => {
  const link = all("[data-key]").find((one) => one.dataset.key === event.key);
  link?.click();
  return link;
});

all(".filter select").forEach((select) => select.addEventListener("change", () => select.form.requestSubmit()));
