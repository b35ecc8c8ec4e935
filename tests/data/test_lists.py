"""List files, domains that they split, and downloads from a server of the test's own."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from otce.data.domains import load_domains
from otce.data.readers.lists import read_list
from otce.errors import InputError
from otce.schema.study import ArchiveConfig, DataConfig


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\nd/a b.jpg,x\nc.jpg,y\n",
        "\ufeffFile name;CLASS\r\nd\\a b.jpg;x\r\n\r\n;\r\nc.jpg;y",
        'My split\n\nlabel\tnote\tpath\nx\t1\t"d/a b.jpg"\n y \t2\tc.jpg\ny\t3\tc.jpg\n',
        "d/a b.jpg x\nc.jpg y\n",
        "\ufeffMy split\rd/a b.jpg\tx\r\r c.jpg   y ",
        '"d/a b.jpg","x",\n,,\nc.jpg; y\n',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "list.csv").write_text(text, newline="")
    assert read_list(tmp_path / "list.csv", tmp_path) == {"x": [tmp_path / "d/a b.jpg"], "y": [tmp_path / "c.jpg"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<html>\n", "lists no image"),
        pytest.param("x" * 200_000, "cannot be read", id="long"),
        ("filename,label\na.jpg\n", "line 2"),
        ("filename,label\na,x\na,y\n", "both x and y"),
        ("a.jpg 1\nb.jpg\nc.jpg,2,train\n", "(?s)line 2.*line 3"),
    ],
)
def test_a_bad_list_names_its_faults(text, message, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_list(tmp_path / "list.csv", tmp_path)


@pytest.fixture
def listed(tmp_path, write_domains):
    """As DomainNet: label order is not folder order, and a list may lack a class."""
    root = write_domains(tmp_path / "listed", classes=4, images=5)
    for domain in ("art", "photo"):
        for part, images in (("train", "012"), ("test", "34")):
            classes = "203" if (domain, part) == ("art", "train") else "2013"
            lines = [f"{domain}/class_{one}/{i}.png {label + 1}" for label, one in enumerate(classes) for i in images]
            (root / f"{domain}_{part}.txt").write_text("\n".join(lines))
    return root


def load(root, cache, **settings):
    return load_domains(DataConfig("Test", False, root=str(root), domains=["art", "photo"], **settings), 0, cache)


def test_lists_give_the_split_and_classes_match_by_name(listed, cache):
    art, photo = load(listed, cache)
    assert (art.classes, photo.classes) == (["class_0", "class_2", "class_3"], [f"class_{n}" for n in range(4)])
    assert "class_1" in art.notes[0]
    for side, images in ((art.train, "012"), (art.test, "34")):
        for name in side.classes:
            assert sorted(one.path for one in side.of_classes([name]).samples) == [
                listed / f"art/{name}/{i}.png" for i in images
            ]
    (listed / "txt").mkdir()
    for path in listed.glob("*.txt"):
        path.rename(listed / "txt" / path.name.upper())
    assert [(one.train.samples, one.test.samples) for one in load(listed, cache)] == [
        (one.train.samples, one.test.samples) for one in (art, photo)
    ]


def test_labels_that_mean_other_folders_in_the_two_lists_are_refused(listed, cache):
    (listed / "art/class_2/more").mkdir()
    (listed / "art/class_2/0.png").rename(listed / "art/class_2/more/0.png")
    train = listed / "art_train.txt"
    train.write_text(train.read_text().replace("class_2/0.png", "class_2/more/0.png"))
    with pytest.raises(InputError, match="labels 3 to different folders"):
        load(listed, cache)


def test_missing_lists_and_images_are_named(listed, cache):
    for name in ("art/class_0/0.png", "photo/class_1/4.png"):
        (listed / name).unlink()
    with pytest.raises(InputError, match=r"(?s)2 images.*0\.png.*4\.png"):
        load(listed, cache)
    (listed / "art_test.txt").unlink()
    with pytest.raises(InputError, match=r"has no art_test\.txt"):
        load(listed, cache)


@pytest.fixture
def served(listed, tmp_path, monkeypatch):
    """The settings of a download, the files that the server holds, and those that it cuts short."""
    files, cut, archives = {f"/txt/{path.name}": path.read_bytes() for path in listed.glob("*.txt")}, set(), {}
    for domain in ("art", "photo"):
        shutil.make_archive(tmp_path / domain, "zip", listed, domain)
        files[f"/{domain}.zip"] = body = (tmp_path / f"{domain}.zip").read_bytes()
        archives[domain] = ArchiveConfig(f"{domain}.zip", hashlib.sha256(body).hexdigest())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(files[self.path])))
            self.end_headers()
            self.wfile.write(files[self.path][: -30 if self.path in cut else None])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield {"url": f"http://127.0.0.1:{server.server_port}", "lists_path": "txt", "archives": archives}, files, cut
        server.shutdown()


@pytest.mark.parametrize("name", ["/photo.zip", "/txt/photo_test.txt"])
@pytest.mark.parametrize(("fault", "message"), [("cut", "cut short"), ("absent", "404"), ("page", "web page")])
def test_a_failed_download_leaves_nothing_and_a_retry_works(name, fault, message, served, listed, cache, tmp_path):
    (settings, files, cut), root = served, tmp_path / "fetched"
    whole = files.copy()
    if fault == "cut":
        cut.add(name)
    elif fault == "absent":
        del files[name]
    else:
        files[name] = b'<html><img src="logo.png"> Please log in</html>'
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(root, cache, download=True, **settings)
    left = {path.name for path in root.iterdir()} - {".download.lock", "art", "art_train.txt", "art_test.txt"}
    assert left == {"photo_train.txt", *(["photo_test.txt"] if name.endswith("zip") else [])}
    cut.clear()
    files |= whole
    del files["/art.zip"]
    fetched = load(root, cache, download=True, **settings)
    assert [domain.test.key for domain in fetched] == [domain.test.key for domain in load(listed, cache)]


def test_without_data_the_error_says_what_to_get(served, cache, tmp_path):
    with pytest.raises(InputError, match=r"(?s)nowhere is not a folder.*/art\.zip.*/txt/photo_test\.txt"):
        load(tmp_path / "nowhere", cache, **served[0])
    assert not (tmp_path / "nowhere").exists()
