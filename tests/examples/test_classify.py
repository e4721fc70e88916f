import runpy
from pathlib import Path

from support import web
from support.tools import require_module

torch = require_module("torch")

EXAMPLE = Path(__file__).parents[2] / "examples/classify/build.py"
CHOOSE = """async (colour) => {
    const canvas = new OffscreenCanvas(300, 200);
    const context = Object.assign(canvas.getContext("2d"), { fillStyle: colour });
    context.fillRect(50, 0, 200, 200);
    const [page, chosen] = [await until("input"), new DataTransfer()];
    chosen.items.add(new File([await canvas.convertToBlob()], "picture.png"));
    page.querySelector("ol").replaceChildren();
    page.querySelector("input").files = chosen.files;
    page.querySelector("input").dispatchEvent(new Event("change"));
    return [...(await until("li")).querySelectorAll("li")].map((item) => item.textContent);
}"""


class Colours(torch.nn.Module):
    def forward(self, image):
        return (image.mean((2, 3)),)


def test_a_visitor_chooses_pictures(tmp_path):
    runpy.run_path(str(EXAMPLE))["build"](Colours(), ["red", "green", "blue"], tmp_path)
    with web.start("chromium", tmp_path, isolated=False) as chromium:
        chromium(web.OPEN, chromium.url(tmp_path / "index.html"), "input:enabled")
        # The softmax of (1 - 0.485) / 0.229, -0.456 / 0.224 and -0.406 / 0.225.
        assert chromium(CHOOSE, "#f00") == ["red: 97%", "blue: 2%", "green: 1%"]
        assert chromium(CHOOSE, "#00f")[0] == "blue: 98%"
