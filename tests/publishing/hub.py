"""A stand-in for the Hugging Face Hub on loopback: what its client asks for to commit and to download files."""

import base64
import hashlib
import json
import logging
import re
from fnmatch import fnmatch

import yaml
from werkzeug import Request, Response
from werkzeug.serving import make_server

TOKEN = "hf_hush"
_LICENCES = {"mit", "apache-2.0", "other"}
_REPO = r"(?P<repo>[^/]+/[^/]+?)"
_PAGE = 5


class Repo:
    def __init__(self, private, files=()):
        self.private, self.commits = private, [{".gitattributes": b"*.parquet filter=lfs\n", **dict(files)}]

    @property
    def files(self):
        return self.commits[-1]

    @property
    def head(self):
        return f"{len(self.commits):040x}"

    def at(self, revision):
        return self.files if revision == "main" else self.commits[int(revision, 16) - 1]


class Hub:
    """`meddle(request)` may answer in its place."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.repos, self.blobs, self.uploads, self.meddle = {}, {}, 0, None
        self.http = make_server("127.0.0.1", 0, Request.application(self._answer), threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.http.port}"

    def _answer(self, request):
        if answer := self.meddle and self.meddle(request):
            return answer
        if request.path.startswith("/blobs/"):
            self.blobs[hashlib.sha256(request.data).hexdigest()] = request.data
            self.uploads += 1
            return Response()
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return refusal(401, "Invalid credentials in Authorization header")
        for pattern, handler in {
            "/api/repos/create": self._create,
            "/api/validate-yaml": self._validate,
            rf"/api/datasets/{_REPO}(/revision/\w+)?": self._info,
            rf"/api/datasets/{_REPO}/tree/(?P<revision>\w+)/?(?P<folder>.*)": self._tree,
            rf"/api/datasets/{_REPO}/paths-info/(?P<revision>\w+)": self._paths_info,
            rf"/api/datasets/{_REPO}/preupload/main": self._preupload,
            rf"/api/datasets/{_REPO}/commit/main": self._commit,
            rf"/datasets/{_REPO}\.git/info/lfs/objects/batch": self._batch,
            rf"/datasets/{_REPO}/resolve/(?P<revision>\w+)/(?P<name>.+)": self._download,
        }.items():
            if found := re.fullmatch(pattern, request.path):
                parts = found.groupdict()
                if "repo" in parts and parts["repo"] not in self.repos:
                    return refusal(404, "Repository not found", "RepoNotFound")
                answer = handler(request, **parts)
                return answer if isinstance(answer, Response) else _json(answer)
        return refusal(404, "No such route", "EntryNotFound")

    def _create(self, request):
        name = "{organization}/{name}".format(**request.json)
        if not name.startswith("me/"):
            return refusal(403, "You don't have the rights to create a dataset under this namespace")
        if name in self.repos:
            return refusal(409, "You already created this dataset repo")
        self.repos[name] = Repo(request.json.get("private", request.json.get("visibility") == "private"))
        return {"url": f"{self.endpoint}/datasets/{name}"}

    def _validate(self, request):
        header = yaml.safe_load(request.json["content"].split("---\n")[1])
        if header.get("license", "other") in _LICENCES:
            return {}
        return _json({"errors": [{"message": f'"license" must be one of {sorted(_LICENCES)}'}]}, 400)

    def _info(self, request, repo):
        found = self.repos[repo]
        siblings = [{"rfilename": name} for name in found.files]
        return {"id": repo, "sha": found.head, "private": found.private, "siblings": siblings}

    def _entries(self, repo, revision):
        files = self.repos[repo].at(revision)
        folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
        entries = [{"type": "directory", "path": name, "oid": "0"} for name in sorted(folders)]
        return entries + [{"type": "file", "path": name, "oid": "0", "size": len(files[name])} for name in files]

    def _tree(self, request, repo, revision, folder):
        below = re.escape(folder and f"{folder}/") + (".+" if request.args["recursive"].lower() == "true" else "[^/]+")
        entries = [entry for entry in self._entries(repo, revision) if re.fullmatch(below, entry["path"])]
        start = int(request.args.get("cursor", 0))
        answer = _json(entries[start : start + _PAGE])
        if start + _PAGE < len(entries):
            query = f"recursive={request.args['recursive']}&cursor={start + _PAGE}"
            answer.headers["Link"] = f'<{request.base_url}?{query}>; rel="next"'
        return answer if entries else refusal(404, "No such folder", "EntryNotFound")

    def _paths_info(self, request, repo, revision):
        return [entry for entry in self._entries(repo, revision) if entry["path"] in request.form.getlist("paths")]

    def _preupload(self, request, repo):
        ignored = request.json.get("gitIgnore", self.repos[repo].files.get(".gitignore", b"").decode()).splitlines()
        return {
            "files": [
                {
                    "path": path,
                    "uploadMode": "lfs" if path.endswith(".parquet") else "regular",
                    "shouldIgnore": any(fnmatch(path, pattern) for pattern in ignored),
                }
                for path in (file["path"] for file in request.json["files"])
            ]
        }

    def _batch(self, request, repo):
        upload = {"actions": {"upload": {"href": f"{self.endpoint}/blobs/new?signature=hush"}}}
        return {"objects": [each | ({} if each["oid"] in self.blobs else upload) for each in request.json["objects"]]}

    def _commit(self, request, repo):
        found, files = self.repos[repo], dict(self.repos[repo].files)
        for key, value in ((line["key"], line["value"]) for line in map(json.loads, request.data.splitlines())):
            if key == "header" and value.get("parentCommit", found.head) != found.head:
                return refusal(412, "A commit has happened since. Please refresh and try again.")
            if key == "deletedFile":
                del files[value["path"]]
            elif key != "header":
                files[value["path"]] = base64.b64decode(value["content"]) if key == "file" else self.blobs[value["oid"]]
        found.commits.append(files)
        return {"commitUrl": f"{self.endpoint}/datasets/{repo}/commit/{found.head}", "commitOid": found.head}

    def _download(self, request, repo, revision, name):
        if (data := self.repos[repo].at(revision).get(name)) is None:
            return refusal(404, "Entry not found", "EntryNotFound")
        commit = self.repos[repo].head if revision == "main" else revision
        answer = Response(data, headers={"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'})
        return answer.make_conditional(request, accept_ranges=True, complete_length=len(data))


def _json(value, status=200):
    return Response(json.dumps(value), status, content_type="application/json")


def refusal(status, message, code=None):
    answer = _json({"error": message}, status)
    answer.headers.update({"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}))
    return answer
