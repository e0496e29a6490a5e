import pickle

import fsspec
import pytest
from s3fs import S3FileSystem
from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import refuse_credentials, to_path
from panopose_storage.s3 import PatientS3
from panopose_storage.store.manifest import address


@pytest.mark.parametrize("url", ["s3://key:hush@b/a", "s3://key:hu/hush@b/a", "s3://b/a?X-Amz-Signature=hush"])
def test_a_url_with_credentials_is_refused_and_not_repeated(url):
    refuse_credentials(None, ["s3://b/a@b.mp4", "walks/who?@.mp4"])
    for refusing in (lambda: refuse_credentials("walks", [f"model.croco={url}"]), lambda: to_path(url)):
        with pytest.raises(PanoPoseError, match="may not hold a password") as failure:
            refusing()
        assert "hush" not in str(failure.value)


def test_our_s3_goes_with_its_paths_and_is_not_forced_on_others():
    path = pickle.loads(pickle.dumps(to_path("s3://bucket/walks") / "a"))
    assert (str(path), path.protocol) == ("s3://bucket/walks/a", "s3")
    assert {type(one.fs) for one in (path, path.parent, path.with_name("b"), to_path(path))} == {PatientS3}
    assert type(address(path)["store"].fs) is PatientS3
    assert fsspec.get_filesystem_class("s3") is S3FileSystem and type(UPath("s3://bucket/a").fs) is S3FileSystem
