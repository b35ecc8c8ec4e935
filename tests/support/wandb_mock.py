"""As much of a W&B server as wandb's client needs to log, resume and sync a run, on loopback."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

KEY, USER = "0" * 40, "me"


@dataclass
class StoredRun:
    entity: str
    project: str
    id: str
    group: str | None = None
    name: str | None = None
    config: str = "{}"
    lines: dict = field(default_factory=dict)  # of the history, by their offset
    summary: dict = field(default_factory=dict)
    files: set = field(default_factory=set)
    exit_code: int | None = None

    @property
    def history(self):
        return [json.loads(line) for _, line in sorted(self.lines.items())]


class Refusal(Exception):
    """Its arguments are an HTTP status and a message."""


class MockServer(ThreadingHTTPServer):
    """Requests are named by their GraphQL operation, or are `file_stream` or `upload`.

    Those in `ignored` get no answer, and those in `refused` a 403; "*" stands for all.
    Those in `failing_once` get a 503, which the client retries.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.views, self.requests = {}, [], []
        self.ignored, self.refused, self.failing_once = set(), set(), set()
        self.deleted = {}
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def delete(self, run, status):
        """From now on, its id is refused with this HTTP status."""
        self.deleted[run.id] = status
        del self.runs[run.id]

    def require_not_deleted(self, run_id):
        if run_id in self.deleted:
            raise Refusal(self.deleted[run_id], f"run {run_id} was previously created and deleted; try a new run id")

    def upsert_run(self, given):
        run_id = given.get("name") or given["id"]
        self.require_not_deleted(run_id)
        run = self.runs.setdefault(run_id, StoredRun(given.get("entity") or USER, given.get("project"), run_id))
        run.group, run.name = given.get("groupName") or run.group, given.get("displayName") or run.name
        run.config = given.get("config") or run.config
        return {"bucket": self.bucket(run) | {"project": {"name": run.project, "entity": {"name": run.entity}}}}

    def bucket(self, run):
        return run and {
            "id": run.id,
            "name": run.id,
            "displayName": run.name,
            "config": run.config,
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.lines),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
        }

    def graphql(self, operation, given):
        upload = {"uploadUrl": f"{self.url}/artifact", "uploadHeaders": []}
        match operation:
            case "Viewer" | "GetDefaultEntity":
                return {"viewer": {"id": USER, "entity": USER, "username": USER, "flags": "{}"}}
            case "RunResumeStatus":
                return {"model": {"bucket": self.bucket(self.runs.get(given["name"]))}}
            case "UpsertBucket":
                return {"upsertBucket": self.upsert_run(given)}
            case "CreateRunFiles":
                files = [
                    {"name": name, "uploadUrl": f"{self.url}/run/{given['run']}/{name}"} for name in given["files"]
                ]
                return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
            case "ArtifactType":
                return {"project": None}
            case "CreateArtifact":
                return {"createArtifact": {"artifact": {"id": "artifact", "state": "PENDING", "artifactSequence": {}}}}
            case "CreateArtifactManifest":
                return {"createArtifactManifest": {"artifactManifest": {"id": "manifest", "file": upload}}}
            case "CreateArtifactFiles":
                edges = [{"node": upload | {"artifact": {"id": "artifact"}}} for _ in given["input"]["artifactFiles"]]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "UpsertView2":
                self.views.append(given)
                return {"upsertView": {"view": {"id": "view", "name": given["name"]}}}
        return {}

    def stream(self, run_id, given):
        self.require_not_deleted(run_id)
        run, files = self.runs[run_id], given.get("files", {})
        if history := files.get("wandb-history.jsonl"):
            run.lines.update(enumerate(history["content"], history["offset"]))
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        if given.get("complete"):
            run.exit_code = given["exitcode"]

    def answer(self, path, body):
        """None if there is to be no answer."""
        name = path.rpartition("/")[2] if path.endswith(("/graphql", "/file_stream")) else "upload"
        if name == "graphql":
            name = re.search(r"(?:query|mutation) (\w+)", json.loads(body)["query"])[1]
        self.requests.append(name)
        if self.ignored & {name, "*"}:
            self.closing.wait()
            return None
        if self.refused & {name, "*"}:
            raise Refusal(403, "permission denied")
        if name in self.failing_once:
            self.failing_once.discard(name)
            raise Refusal(503, "try again")
        if name == "file_stream":
            self.stream(path.split("/")[-2], json.loads(body))
        elif name != "upload":
            return {"data": self.graphql(name, json.loads(body).get("variables"))}
        elif path.startswith("/run/"):
            run_id, _, file = path.removeprefix("/run/").partition("/")
            self.require_not_deleted(run_id)
            self.runs[run_id].files.add(file)
        return {}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, answer = 200, self.server.answer(unquote(self.path), body)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"errors": [{"message": refusal.args[1]}]}
        if answer is not None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    do_CONNECT = do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass
