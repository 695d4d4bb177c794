"""`python -m tests.book.latency`: measure the latency of the book's sliders."""

import statistics

from ntkcompanion._cli.catalog import find_notebooks
from ntkcompanion._utils.files import ROOT_DIRECTORY
from tests.book.browser import launch_chromium, open_offline_page

# Milliseconds from a keydown event to the next painted frame
LATENCY_SCRIPT = """() => {
  window.delay = new Promise((resolve) => addEventListener("keydown", (key) => requestAnimationFrame(
    () => setTimeout(() => resolve(performance.now() - key.timeStamp))), { once: true }));
}"""


def main() -> None:
    latencies, sliders = [], 0
    with launch_chromium() as browser:
        page = open_offline_page(browser, viewport={"width": 1280, "height": 800})
        for notebook in find_notebooks():
            if not any(figure.explorer for figure in notebook.figures):
                continue
            page.goto((ROOT_DIRECTORY / "site/notebooks" / f"{notebook.name}.html").as_uri())
            for slider in page.locator("input[type=range]").all():
                sliders += 1
                slider.press("Home")
                page.wait_for_timeout(500)  # let scrolling finish
                for _ in range(int(slider.get_attribute("max"))):
                    page.evaluate(LATENCY_SCRIPT)
                    page.keyboard.press("ArrowRight")
                    latencies.append(page.evaluate("window.delay"))
    median, maximum = statistics.median(latencies), max(latencies)
    print(f"{len(latencies)} steps of {sliders} sliders: median {median:.0f} ms, maximum {maximum:.0f} ms")


if __name__ == "__main__":
    main()
