// The theme leaves the "On this page" dialog open after one of its links is followed.
addEventListener("click", ({ target }) => target.closest?.("dialog a[href]")?.closest("dialog").close());

// The theme restores the sidebar's previous scroll position, even if the current page's entry is then out of view.
addEventListener("load", () => {
  const sidebar = document.querySelector("div.bd-sidebar");
  const entry = sidebar.querySelector("a.current")?.getBoundingClientRect();
  if (entry && (entry.top < 0 || entry.bottom > innerHeight)) sidebar.scrollTop += entry.top - innerHeight / 4;
});

// On file: URLs, Chromium ignores the `download` attribute and blocks fetch(), but it does load scripts.
// downloads.py writes a script beside each file, which calls this function with the file's content.
function saveDownload(fileName, base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
}

addEventListener("click", (event) => {
  const link = event.target.closest?.("a[download][href*='_downloads/']:not([href$='.zip'])");
  if (link?.protocol !== "file:") return;
  event.preventDefault();
  document.head.append(Object.assign(document.createElement("script"), { src: `${link.href}.js` }));
});
