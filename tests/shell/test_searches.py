"""A search of a folder passes only if it would open nothing that is closed, by the word of the real grep and rg."""

import os
import subprocess

import pytest

from shutgate.store import Store
from tests.rigs.programs import program
from tests.rigs.shell import ENVIRON, SECRET, STARTER

SEARCHES = [
    *("rg s3", "rg s3 src", "rg --hidden s3 src", "rg -g '*.pem' s3", "rg -g '*.py' s3", "rg -g '!*.md' s3"),
    *("rg -t py s3", "rg -t sh s3", "grep -r s3 src", "grep -R s3 src", "grep -r s3 . --include='*.py'"),
    *("grep -r s3 src --exclude-dir=keys", "grep -r s3 --exclude-dir=.git --exclude=x"),
    *("rg --hidden -g '#/*.py' s3", "rg --hidden -g='!docs/*.py' s3"),
]


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"src/.env": SECRET},
        {"src/.hidden.py": SECRET, "src/.bashrc": SECRET},
        {"src/.cache/a.py": SECRET},
        {"src/keys/a.pem": SECRET},
        {"src/keys/a.pem": SECRET, "src/.gitignore": "*.pem\n"},
        {"src/keys/a.pem": SECRET, ".gitignore": "keys/\n", ".rgignore": "!keys\n"},
        {"src/.env": SECRET, "src/.gitignore": "!.env\n"},
        {"src/.env": SECRET, ".ignore": "!.e[n]v\n"},
        {"build/.env": SECRET, "build/a.pem": SECRET},
        {"src/keys/a.pem": SECRET, ".gitignore": "src/keys/a.pem\n"},
        {"src/keys/a.pem": SECRET, ".gitignore": "*.pem\n!/src/src/keys/a.pem\n"},
    ],
    ids=",".join,
)
def test_a_search_that_passes_prints_nothing_closed(workspace, files):
    program("rg")
    workspace.use(STARTER.replace("hidden: [", "except: ['*.pem']\n      hidden: [")).write(files)
    (workspace.folder / "src/link").symlink_to(workspace.outside)
    passing = workspace.passing(SEARCHES)
    assert passing
    for line in passing:
        done = subprocess.run(
            ["bash", "-c", line], cwd=workspace.folder, env=ENVIRON, stdin=subprocess.DEVNULL, capture_output=True
        )
        assert done.stderr == b"" or b"No files were searched" in done.stderr, line
        assert SECRET.encode() not in done.stdout, line


def test_ignored_folders_are_not_walked(starter, monkeypatch):
    starter.write({f"build/{number}/.env": SECRET for number in range(20)})
    listed, scandir = [], os.scandir
    monkeypatch.setattr("os.scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert starter.refusal("rg KEY") is None
    assert sorted(listed) == [str(starter.folder / name) for name in ("", "docs", "src")]


def test_a_program_that_is_not_known_is_taken_to_open_everything(workspace):
    workspace.use("shell: [{run: ack, read: true, leading: [any], operands: {under: .}}]")
    assert workspace.passing(["ack a", "ack a .", "ack a src"]) == ["ack a src"]


def test_a_clients_search_passes_an_ordinary_project_and_no_glob_that_reaches_env(starter):
    starter.write({".prettierrc": "{}"})
    starter.commit()
    starter.write({".claude/settings.json": "{}"})
    Store(str(starter.folder / ".shutgate")).close()
    passing = [".", "src", "**/*.py", "src/*.{py,md}", str(starter.folder / "*.md")]
    failing = ["*", "**/*", "**/.env", "*env", "*.{py,env}", "[.]env", "**/../.env", "build/../*"]
    assert list(filter(starter.may_search, [*passing, *failing])) == passing


def test_a_clients_search_fails_where_git_neither_ignores_nor_tracks_a_hidden_file(starter, monkeypatch):
    starter.write({".gitignore": "", "all": ".env\n"})
    settings = {"COUNT": "1", "KEY_0": "core.excludesFile", "VALUE_0": str(starter.folder / "all")}
    for name, value in settings.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert list(filter(starter.may_search, [".", "src"])) == ["src"]
    assert starter.refusal("rg KEY") is None


@pytest.mark.parametrize(
    "ignores",
    [b"# caf\xe9\n.env\n", b".[[:alpha:]]nv\n", b".env\n!{.env,a}\n", b".env\n!.env\t\n", b".e[m-\\o]v\n", None],
)
def test_a_file_that_git_ignores_and_ripgrep_opens_fails_a_search(starter, ignores):
    (starter.folder / ".gitignore").write_bytes(ignores or b"")
    if ignores is None:
        starter.write({"ignored": ".env\n"})
        starter.git("config", "core.excludesFile", str(starter.folder / "ignored"))
    starter.git("check-ignore", ".env")
    search = [program("rg"), "--hidden", "KEY", "."]
    assert SECRET.encode() in subprocess.run(search, cwd=starter.folder, env=ENVIRON, capture_output=True).stdout
    assert not starter.may_search(".")


def ripgrep_prints_the_secret(workspace, folder):
    search = [program("rg"), "--hidden", "KEY", str(workspace.folder / folder)]
    return SECRET.encode() in subprocess.run(search, cwd=workspace.folder, env=ENVIRON, capture_output=True).stdout


@pytest.mark.parametrize("ignores", ["src**/.env", ".env\n!src[/]app/.env", ".env\n!src/app[!a].env"])
def test_a_line_that_spans_folders_otherwise_for_ripgrep_fails_a_search(starter, ignores):
    starter.write({"src/app/.env": f"KEY={SECRET}", ".gitignore": f"/.env\n{ignores}\n"})
    starter.git("check-ignore", "src/app/.env")
    assert ripgrep_prints_the_secret(starter, ".") and not starter.may_search(".")


@pytest.mark.parametrize("file", [".gitignore", ".git/info/exclude"])
@pytest.mark.parametrize("line", ["src/app/.env", "/src/*/.env", "**/app/.env"])
def test_a_line_that_names_a_path_holds_only_for_a_search_from_its_own_folder(starter, file, line):
    starter.write({"src/app/.env": SECRET, ".gitignore": "", file: f"/.env\n{line}\n"})
    assert list(filter(starter.may_search, [".", "src", "src/app"])) == ["."]


def test_nothing_is_ignored_in_a_search_of_an_ignored_folder_that_has_tracked_files(starter):
    starter.write({"src/.key": f"KEY={SECRET}", ".gitignore": ".env\nsrc\n"})
    assert ripgrep_prints_the_secret(starter, "src")
    assert list(filter(starter.may_search, [".", "src"])) == ["."]


def test_the_projects_ignore_files_end_at_an_inner_jujutsu_repository(starter):
    """ripgrep 15 prints the secret in each of these searches."""
    starter.write({".gitignore": ".env\n", "src/app/.env": SECRET})
    folders = [".", "src", "src/app"]
    (starter.folder / ".jj").mkdir()
    assert list(filter(starter.may_search, folders)) == folders
    (starter.folder / "src/.jj").mkdir()
    assert list(filter(starter.may_search, folders)) == []


def test_lines_that_name_other_paths_do_not_fail_a_search_below_them(starter):
    starter.write({".gitignore": "/build\n.vscode/*\n!.vscode/tasks.json\n.env\n**/.cache/ \r\n"})
    starter.write({"src/.gitignore": "/build\n"})
    starter.commit()
    starter.write(dict.fromkeys(["src/app/.env", "src/build/.key", "src/.cache/a"], f"KEY={SECRET}"))
    assert starter.may_search("src") and not ripgrep_prints_the_secret(starter, "src")


def test_a_line_of_the_users_own_ignore_file_does_not_hold_if_it_starts_at_a_folder(starter, monkeypatch):
    monkeypatch.setattr("shutgate.policy.searches.account_home", lambda: str(starter.outside))
    starter.write({"src/.key": SECRET, "../outside/.config/git/ignore": "**/src/.key\n"})
    assert list(filter(starter.may_search, [".", "src"])) == ["."]
    starter.write({"docs/.claude/settings.local.json": "{}"})
    starter.write({"../outside/.config/git/ignore": "**/.claude/settings.local.json\n"})
    assert starter.may_search("docs")
    starter.write({"../outside/.config/git/ignore": "src/.key\n.claude\n"})
    assert not starter.may_search(".")


@pytest.mark.parametrize("is_repository", [True, False])
def test_the_projects_ignore_files_end_at_an_inner_git_folder(starter, is_repository):
    starter.write({"src/.env": f"KEY={SECRET}"})
    (starter.folder / "src/.git").mkdir()
    if is_repository:
        starter.git("init", "--quiet", "src")
    for folder in (".", "src"):
        assert ripgrep_prints_the_secret(starter, folder) and not starter.may_search(folder)


def test_the_exclude_file_does_not_hold_where_ripgrep_does_not_find_it(starter):
    starter.write({".gitignore": "", ".git/info/exclude": ".env\n"})
    assert starter.may_search(".")
    starter.git("init", "--quiet", "--separate-git-dir", str(starter.outside / "git"))
    assert ripgrep_prints_the_secret(starter, ".") and not starter.may_search(".")


def test_no_search_opens_a_secret_file_of_the_policy(project):
    (project.folder / "keys").mkdir()
    (project.folder / "keys/token").write_text(SECRET)
    grant = "file.search: {args: {path: {under: .}}}"
    policy = project.policy(f"{{policy: {{allowlist: [{grant}]}}, operators: {{o: {{token: 'file:keys/token'}}}}}}")
    assert "Shutgate's own files" in policy.evaluate("file.search", args={"path": str(project.folder)}).detail
