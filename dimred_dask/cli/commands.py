"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import json
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

from dimred_dask import __version__
from dimred_dask.cli.process import showing_progress
from dimred_dask.errors import InputError
from dimred_dask.store.secrets import redact

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, or already up to date; 2 the config or the input is at fault; "
    "1 the run failed, and a retry may help.",
)

ConfigFile = Annotated[str, Argument(metavar="CONFIG", help="A YAML file that describes the job.")]
Store = Annotated[str, Argument(metavar="STORE", help="A result or a saved model: a path or URL.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Force = Annotated[
    bool,
    Option("--force", help="Run even if the result is up to date. An append checks every file."),
]
Overrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Set a key of the config, as in --set steps.0.n_components=8. May be repeated.",
    ),
]
StorageOptions = Annotated[
    list[str] | None,
    Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="For URLs, as in endpoint=https://host. Keys may be in the environment.",
    ),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dimred {__version__}")
        raise Exit


@app.callback()
def dimred(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    debug: Annotated[bool, Option("--debug", help="Show a traceback with any error.")] = False,
) -> None:
    """Dimensionality reduction for data larger than memory.

    \b
    Try it:  dimred reduce example:digits digits.zarr -k 8
             dimred report digits.zarr --output digits.html
    """


@app.command()
def run(config: ConfigFile, overrides: Overrides = None, force: Force = False) -> None:
    """Run the job that a config describes.

    It is safe to run again: a finished job is left alone, and an interrupted one resumes.
    """
    _run(config, overrides or [], force)


@app.command()
def reduce(
    input_path: Annotated[
        str, Argument(metavar="INPUT", help="A file, folder, quoted glob, URL or example:NAME.")
    ],
    output_path: Annotated[str, Argument(metavar="OUTPUT", help="The Zarr store to write.")],
    method: Annotated[
        str, Option(metavar="NAME", help="Such as pca, kernel_pca, lda, ica or isomap.")
    ] = "pca",
    components: Annotated[
        str | None,
        Option("-k", "--n-components", metavar="K", help="A number, a variance share, or all."),
    ] = None,
    overrides: Overrides = None,
    force: Force = False,
) -> None:
    """Run a job of one step without a config file."""
    from dimred_dask.pipeline.config.document import typed

    step = {"method": method} | ({"n_components": typed(components)} if components else {})
    job = {"input": {"path": input_path}, "steps": [step], "output": {"path": output_path}}
    _run(job, overrides or [], force)


@app.command()
def plan(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Show a job's shape, passes and memory without running it."""
    from dimred_dask.pipeline.planning.plan import plan_job
    from dimred_dask.pipeline.results.text import plan_text

    planned = plan_job(config, overrides or [])
    print(json.dumps(planned, indent=2) if as_json else plan_text(planned))


@app.command()
def inspect(store: Store, as_json: AsJson = False, options: StorageOptions = None) -> None:
    """Show what a result holds and how it was made."""
    from dimred_dask.pipeline.results.text import describe, result_text
    from dimred_dask.store.result import read_result

    result = read_result(_locate(store, options))
    with result.guarded():
        described = describe(result)
        text = json.dumps(described, indent=2) if as_json else result_text(described)
    print(text)


@app.command()
def verify(store: Store, options: StorageOptions = None) -> None:
    """Read every chunk of a result against its checksum."""
    from dimred_dask.models import read_model
    from dimred_dask.store.result import read_result
    from dimred_dask.store.verify import verify

    result = read_result(_locate(store, options))
    with showing_progress(), result.guarded():
        chunks = verify(result)
    read_model(result)
    print(f"{result.location} is sound: all {chunks:,} chunks match their checksums.")


@app.command()
def merge(
    stores: Annotated[
        list[str], Argument(metavar="STORE", help="One-step pca or lda models of separate data.")
    ],
    output: Annotated[str, Option("--output", "-o", metavar="STORE", help="The model to write.")],
    if_exists: Annotated[
        Literal["error", "replace"], Option(help="What to do if the output holds another result.")
    ] = "error",
    options: StorageOptions = None,
) -> None:
    """Make the exact model of all the data from models of its parts."""
    from dimred_dask.models import merge_stores

    parts = [_locate(store, options) for store in stores]
    result = merge_stores(parts, _locate(output, options), if_exists)
    print(f"Merged {len(parts)} models into {result.location}.")


@app.command()
def report(
    store: Store,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE.html", help="The page to write.")
    ],
    options: StorageOptions = None,
) -> None:
    """Write one self-contained page of plots."""
    from dimred_dask.report import write_report

    with showing_progress():
        print(f"Wrote {write_report(_locate(store, options), _locate(output, options))}")


@app.command()
def export(
    store: Store,
    file: Annotated[str, Argument(metavar="FILE.parquet", help="The file to write.")],
    options: StorageOptions = None,
) -> None:
    """Write the ids and the scores as a Parquet file."""
    from dimred_dask.pipeline.results.export import export

    with showing_progress():
        export(_locate(store, options), target := _locate(file, options))
    print(f"Wrote {target}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a config, for editors."""
    from dimred_dask.pipeline.config.schema import config_schema

    print(json.dumps(config_schema(), indent=1))


def _run(config: Any, overrides: list[str], force: bool) -> None:
    from dimred_dask.pipeline.running.job import run

    with showing_progress():
        print(redact(str(run(config, overrides, force=force))))


def _locate(store: str, options: list[str] | None) -> Any:
    from dimred_dask.store.locations import locate

    if not all("=" in option for option in options or []):
        raise InputError("Write each --storage-option as KEY=VALUE.")
    return locate(store, dict(option.split("=", 1) for option in options or []))
