// Refreshes the page by polling, and copies commands to the clipboard.
const interval = 1000;
const hiddenInterval = 15000; // keeps the tab's title current
const fetchTimeout = 5000;
const getElement = (id) => document.getElementById(id);

let refreshedAt = new Date();
let isPaused = false;

// A refresh preserves the user's expanded sections, selections and input.
const callbacks = {
  beforeNodeMorphed: (node) => !node.hasAttribute?.("data-keep"),
  beforeAttributeUpdated: (_, node) => !node.matches("details, input, option"),
};

async function fetchPage() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(fetchTimeout) }).catch(() => {
    throw new Error("It does not answer.");
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !page.getElementById("console")) {
    throw new Error(`The answer, with status ${response.status}, is not the console. If you must sign in again, reload the page.`);
  }
  return page;
}

async function refreshPage() {
  try {
    const page = await fetchPage();
    if (isPaused) return;
    refreshedAt = new Date();
    document.title = page.title;
    Idiomorph.morph(getElement("console"), page.getElementById("console"), { callbacks });
    getElement("unreachable").hidden = true;
    document.dispatchEvent(new Event("refreshed"));
  } catch (error) {
    document.title = "No answer · Freshet";
    setText("failure", error.message);
    setText("last-refresh", refreshedAt.toLocaleTimeString());
    getElement("unreachable").hidden = false;
  }
  showConnectionState();
}

// A screen reader would read an alert again whenever its text is set.
function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

function showConnectionState() {
  const state = isPaused ? "Paused" : getElement("unreachable").hidden ? "Live" : "Last heard";
  getElement("updated").className = state === "Live" ? "live" : "";
  setText("updated", `${state} · ${refreshedAt.toLocaleTimeString()}`);
  setText("pause", isPaused ? "Resume" : "Pause");
}

// Resolves after milliseconds, or when the tab's visibility changes.
function waitForNextRefresh(milliseconds) {
  return new Promise((resolve) => {
    setTimeout(resolve, milliseconds);
    document.onvisibilitychange = resolve;
  });
}

async function copyCommand(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(command); // a page has no clipboard over plain HTTP, except on loopback
    button.textContent = "Selected";
  }
  getElement("announcer").textContent = `${button.textContent}: ${command.textContent}`;
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".command button")) copyCommand(target);
});
getElement("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  if (isPaused) document.title = "Paused · Freshet";
  showConnectionState();
});

showConnectionState();
// The polling interval grows with the monitor's response time.
for (let elapsed = 0; ; ) {
  await waitForNextRefresh(document.hidden ? hiddenInterval : Math.min(fetchTimeout, Math.max(interval, 4 * elapsed)));
  const startedAt = performance.now();
  if (!isPaused) await refreshPage();
  elapsed = performance.now() - startedAt;
}
