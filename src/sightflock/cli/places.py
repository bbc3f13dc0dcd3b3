"""`sightflock places`."""

from tqdm import tqdm

from sightflock.requests import DownloadRequest
from sightflock.training.data.poly_haven import API, download_panorama, list_panoramas


def run(request: DownloadRequest) -> None:
    paths = {name: request.directory / split / f"{name}.jpg" for split, name in list_panoramas()}
    missing = [name for name, path in paths.items() if not path.exists()]
    for name in tqdm(missing, "downloading from Poly Haven", leave=False, unit="panorama"):
        download_panorama(name, paths[name], request.api_url or API)
    print(f"{len(paths)} CC0 panoramas by Poly Haven contributors: {request.directory.absolute()}")
