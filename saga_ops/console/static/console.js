// Keeps #live current by loading the page again. The server renders and escapes everything.
async function refresh() {
  const live = document.getElementById("live");
  if (!live) return;
  await new Promise((resume) => setTimeout(resume, live.dataset.everyMs ?? 2000));
  if (!document.hidden && getSelection().isCollapsed) {
    const answer = await fetch(location.href).catch(() => null);
    if (answer?.status === 401) return location.reload();
    document.getElementById("offline").hidden = Boolean(answer?.ok);
    if (answer?.ok) {
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      live.replaceWith(page.querySelector("#live, #ended") ?? "");
      document.getElementById("nav").replaceWith(page.getElementById("nav"));
    }
  }
  refresh();
}
refresh();

document.addEventListener("submit", (event) => {
  const isFinal = event.submitter?.classList.contains("danger") && !event.target.dry_run.checked;
  if (isFinal && !confirm(`${event.submitter.textContent}? This cannot be undone.`)) event.preventDefault();
});
