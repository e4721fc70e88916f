"""JavaScript engines for tests."""

from support.tools import require

from conformance.web import engines

# Opens a page in a frame, and waits until its `selector` finds something.
OPEN = """async (url, selector) => {
    globalThis.frame = Object.assign(document.createElement("iframe"), { src: url, width: 900 });
    globalThis.until = async (selector) => {
        for (let tries = 0; !frame.contentDocument?.querySelector(selector); tries++) {
            if (tries > 6000) throw new Error(frame.contentDocument.body.innerText);
            await new Promise((resume) => setTimeout(resume, 20));
        }
        return frame.contentDocument;
    };
    document.body.replaceChildren(frame);
    await until(selector);
}"""


def start(name, root, **options):
    require(*engines.PROGRAMS[name])
    return engines.start(name, root, **options)
