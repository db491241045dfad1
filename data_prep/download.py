"""Downloads the open corpora from their publishers, and verifies their SHA-256 digests."""

import hashlib
import http.client
import io
import tarfile
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from radt5_jax.errors import UserError
from radt5_jax.outputs.validation import validate_writable_directory
from radt5_jax.storage import open_atomic
from radt5_jax.tables.archives import open_gzip

MAX_DOWNLOAD_BYTES = 32 * 2**20
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Corpus:
    """The location and expected content of a downloadable corpus."""

    license_note: str  # Attribution and terms of use.
    url: str  # The directory or tar.gz archive that contains the files.
    digests: Mapping[str, str]  # File name -> SHA-256 hex digest.


_GITHUB_URL = "https://raw.githubusercontent.com"
CORPORA = {
    "openi": Corpus(
        "Indiana University and NLM; CC BY-NC-ND 4.0",
        "https://openi.nlm.nih.gov/imgs/collections",
        {"NLMCXR_reports.tgz": "8fb6de7eec73d8c3665067ad4bb003ccd57f971ae316d2642e1627ac7268667a"},
    ),
    "healthver": Corpus(
        "Sarrouti et al. 2021; no license stated",
        f"{_GITHUB_URL}/sarrouti/HealthVer/b20ac99ceed62f5264a319fa25a854df1668d85b/data",
        {
            "healthver_train.csv": "57668949f79d0f46e66d74df4b0bc9812cad4d5ad7c5dd03dfba008a608b3f2a",
            "healthver_dev.csv": "6f8ea31cbcf2ea5a2d3c82d65587d66e96de4f70e72642bbf7f61fec6ef8a93a",
            "healthver_test.csv": "cf457d2dcddd7a736408082d0037527884f7ca3bda06729e1da5ec9e3b135819",
        },
    ),
    "mqp": Corpus(
        "Curai; no license stated",
        f"{_GITHUB_URL}/curai/medical-question-pair-dataset/e8d15fafdc30b99f4ef9552307090cb19a6489a1",
        {"mqp.csv": "94ecd609a9ca9350e1cff2438aa55a034762f01c1a68732aaae3e4be7b03cf57"},
    ),
    "stsb": Corpus(
        "Cer et al. 2017; the terms differ by source text, see the publisher's LICENSE.txt",
        "http://ixa2.si.ehu.eus/stswiki/images/4/48/Stsbenchmark.tar.gz",
        {
            "sts-train.csv": "d52e1db23c2483099f2ff4d9cd80a0f98be6438748b65e21f2f2244da0164ab1",
            "sts-dev.csv": "5d7e944d8b02734b07bfdb5df67db3420c64bed153fcaa1ba47ad03480cf4234",
            "sts-test.csv": "affe45928a66ee5a708531233c95b7dacbbdc57f974f002a3d32ea0180cf816a",
        },
    ),
    "biosses": Corpus(
        "Sogancioglu et al. 2017, in BigBIO's table; GPL-3.0",
        f"{_GITHUB_URL}/bigscience-workshop/biomedical/34ea4a104569719e38813d082e34e92a33f7e755/bigbio/hub/hub_repos/biosses",
        {"annotation_pairs_scores.tsv": "edb7bccd58c6439ee8c5bf5f7a25c2ab7cd0c0ce899a19a602cb71708998bab6"},
    ),
    "rqe": Corpus(
        "Ben Abacha and Demner-Fushman 2016, and MEDIQA 2019; CC BY 4.0, but none stated for the test set",
        f"{_GITHUB_URL}/abachaa/MEDIQA2019/212e1e5d67672052e45ea2b78e7a7b45d700428a/MEDIQA_Task2_RQE",
        {
            "MEDIQA2019-Task2-RQE-TrainingSet-AMIA2016.xml": (
                "25d7bf2fcbaef29fb3adab6172ff8a29a1a3897c29b0f2ab1e0312fc046daa4e"
            ),
            "MEDIQA2019-Task2-RQE-ValidationSet-AMIA2016.xml": (
                "7f18815cfdcce499d2ae36f49c02b2e824491b54b3a52608e4c684573f2e3c59"
            ),
            "MEDIQA2019-Task2-RQE-TestSet-wLabels.xml": (
                "7ad60e055579075fbe3c916809c6945e5a57c5a537f822981d691db37a2c750f"
            ),
        },
    ),
    "mediqa2021": Corpus(
        "Ben Abacha et al. 2021; Open-i's text and terms",
        f"{_GITHUB_URL}/abachaa/MEDIQA2021/7b82c812d2461e2efe37e66538b64dac6c0f227f/Task3",
        {"indiana_dev.json": "9fe13f297050fde393400db741ec4ca8f1c4893aee052db2d15f66968c2c6e52"},
    ),
}


def download_corpora(
    names: Sequence[str],
    output_directory: Path,
    *,
    mirror_url: str | None = None,
    corpora: Mapping[str, Corpus] = CORPORA,
) -> Iterator[str]:
    """Downloads each corpus in `names` (all, if empty) to `output_directory/<name>/` and yields its status line.

    `mirror_url` replaces the publishers' URLs. Raises UserError if a name is not in `corpora`, or, after all corpora
    have been attempted, if any download failed.
    """
    if unknown_names := [name for name in names if name not in corpora]:
        raise UserError(f"unknown corpus {unknown_names[0]!r}; expected one of {', '.join(corpora)}")
    validate_writable_directory(output_directory)
    failed_names = []
    for name in names or corpora:
        corpus = corpora[name]
        source_url = f"{mirror_url.rstrip('/')}/{name}" if mirror_url else corpus.url
        corpus_directory = output_directory / name
        try:
            for file_name, digest in corpus.digests.items():
                _download_file(source_url, corpus_directory / file_name, digest)
        except UserError as error:
            failed_names.append(name)
            yield f"{name}: {error}"
        else:
            yield f"{name}: verified, in {corpus_directory} ({corpus.license_note})"
    if failed_names:
        raise UserError(f"could not download {', '.join(failed_names)}; retry, or download and import them manually")


def _download_file(source_url: str, path: Path, expected_digest: str) -> None:
    """Downloads `path.name` from the directory or archive at `source_url`, unless `path` already exists."""
    if path.exists():
        if hashlib.sha256(path.read_bytes()).hexdigest() != expected_digest:
            raise UserError(f"{path} exists but does not have the expected SHA-256; move or delete it")
        return
    is_archive = source_url.endswith(".tar.gz")
    url = source_url if is_archive else f"{source_url}/{path.name}"
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read(MAX_DOWNLOAD_BYTES)
        if is_archive:
            content = _extract_member(url, content, path.name)
    except (OSError, ValueError, http.client.HTTPException, tarfile.TarError) as error:
        raise UserError(f"{url}: {error}") from None
    if hashlib.sha256(content).hexdigest() != expected_digest:
        raise UserError(f"{url}: {path.name} does not have the expected SHA-256, and was not saved")
    with open_atomic(path) as stream:
        stream.write(content)


def _extract_member(url: str, archive_bytes: bytes, file_name: str) -> bytes:
    with tarfile.open(fileobj=open_gzip(url, io.BytesIO(archive_bytes)), mode="r:") as archive:
        for member in archive:
            if member.isfile() and Path(member.name).name == file_name and (stream := archive.extractfile(member)):
                return stream.read(MAX_DOWNLOAD_BYTES)
    raise UserError(f"{url}: archive does not contain {file_name}")
