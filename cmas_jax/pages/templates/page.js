"use strict";

function showCandidate(button) {
  const part = button.closest(".generated");
  part.querySelectorAll("[data-candidate]").forEach((other) => other.setAttribute("aria-current", other === button));
  part.querySelectorAll(".candidate").forEach((text, index) => {
    text.hidden = index !== Number(button.dataset.candidate);
  });
}

// A second press takes the overlay away.
function toggleAttention(button) {
  const study = button.closest(".study");
  const shown = "maps" in button.dataset && button.getAttribute("aria-pressed") === "false";
  study.querySelectorAll(".parts button").forEach((other) => other.setAttribute("aria-pressed", shown && other === button));
  const maps = shown ? button.dataset.maps.split(" ") : [];
  study.querySelectorAll(".overlay").forEach((overlay, view) => {
    overlay.hidden = !maps[view];
    if (maps[view]) overlay.src = maps[view];
  });
  study.querySelector("figcaption").textContent = shown ? button.dataset.description : "";
}

document.addEventListener("click", (event) => {
  const button = event.target.closest(".study .parts button");
  if (!button) return;
  if ("candidate" in button.dataset) showCandidate(button);
  toggleAttention(button);
});
