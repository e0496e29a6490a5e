"""`panopose sync`: a g2o pose graph to a TUM trajectory."""

from panopose.errors import PanoPoseError
from panopose.sync import PoseGraph, Solution, check_method, solve
from panopose_flows.runtime.terminal import conclude, console
from panopose_storage.files import Location, write_file
from panopose_storage.g2o import read_g2o
from panopose_storage.runs.folder import check_spared, output_path
from panopose_storage.trajectory import tum_text


def sync(graph: str, out: str, method: str, overwrite: bool) -> None:
    check_method(method)
    path = _output_file(out, graph)
    with console.status("Reading the graph"):
        ids, edges = read_g2o(graph)
    with console.status(f"Synchronising {edges.count:,} poses"):
        solution = solve(edges, method)
    _write(path, tum_text(ids, solution.T_world_node).encode(), overwrite)
    conclude(_verdict(edges, solution, method), [path])


def _output_file(out: str, graph: str) -> Location:
    path = output_path(out)
    if path.is_dir() or out.endswith("/"):
        raise PanoPoseError(f"{path}: this is a folder, and --out needs a file. Name one, as {path / 'poses.txt'}.")
    if path.exists() and not path.is_file():
        raise PanoPoseError(f"{path}: this is a device or a pipe, and --out needs a file. Choose another --out.")
    check_spared([graph], [path], path, "the graph itself")
    return path


def _write(path: Location, content: bytes, overwrite: bool) -> None:
    try:
        if path.exists() and not overwrite and path.read_bytes() != content:
            raise PanoPoseError(f"{path}: holds something else. Choose another --out, or pass --overwrite.")
        write_file(path, content)
    except OSError as error:
        raise PanoPoseError(f"{path}: it cannot be written ({error.strerror}). Choose another --out.") from error


def _verdict(graph: PoseGraph, solution: Solution, method: str) -> str:
    cost = graph.only(~solution.outliers).cost(solution.T_world_node)
    verdict = f"Synchronised {graph.count:,} poses from {len(graph.first):,} edges ({method}), at a cost of {cost:.6g}."
    if solution.outliers.any():
        verdict += f" Edges left out as outliers, and not in that cost: {solution.outliers.sum():,}."
    return verdict
