"""The MEKA and Mulan data sets, as their authors published them."""

import gzip
import io

import numpy as np
import pytest
from scipy.io import arff
from scipy.sparse import csr_array

from tests.tables.support import dense, read, refusal

SHAPES = {
    "raw/arts.arff.gz": (7_484, 500, 26),
    "raw/business.arff.gz": (11_214, 500, 30),
    "raw/cal500.arff.gz": (502, 68, 174),
    "raw/emotions.arff.gz": (593, 72, 6),
    "raw/enron.arff.gz": (1_702, 1_001, 53),
    "raw/flags.arff.gz": (194, 19, 7),
    "raw/genbase.arff.gz": (662, 1_185, 27),
    "raw/health.arff.gz": (9_205, 500, 32),
    "raw/human.arff.gz": (3_106, 440, 14),
    "raw/medical.arff.gz": (978, 1_449, 45),
    "raw/plant.arff.gz": (978, 440, 12),
    "raw/reuters.arff.gz": (6_000, 500, 103),
    "raw/scene.arff.gz": (2_407, 294, 6),
    "raw/yeast.arff.gz": (2_417, 103, 14),
    "as-published/flags.arff": (194, 19, 7),
    "as-published/Enron.arff.bz2": (1_702, 1_001, 53),
}


@pytest.fixture
def load(data_folder):
    def load(name, *arguments):
        xml = data_folder / f"{name.partition('.')[0]}.xml"
        labels_xml = xml.read_bytes() if xml.exists() else None
        return read((data_folder / name).read_bytes(), *arguments, labels_xml=labels_xml)

    return load


@pytest.mark.parametrize("name", SHAPES)
def test_rows_features_and_labels(load, name):
    dataset = load(name)
    assert (*dataset.values.shape, len(dataset.schema.labels)) == SHAPES[name]
    is_sparse = any(word in name.lower() for word in ("enron", "medical", "reuters"))
    assert isinstance(dataset.values, csr_array) == is_sparse
    assert len(dataset.columns_left_out) == ("genbase" in name)
    assert bool(dataset.schema.categorical) == ("flags" in name)


def test_values_agree_with_scipy(load, data_folder):
    text = gzip.decompress((data_folder / "raw/emotions.arff.gz").read_bytes()).decode()
    expected = np.array(arff.loadarff(io.StringIO(text))[0].tolist()).astype(np.float64)
    dataset = load("raw/emotions.arff.gz")
    np.testing.assert_array_equal(dataset.labels, expected[:, :6])
    np.testing.assert_array_equal(dataset.values, expected[:, 6:].astype(np.float32))


def test_the_meka_and_mulan_copies_of_enron_agree(load):
    mulan = load("raw/enron.arff.gz")
    meka = load("as-published/Enron.arff.bz2", "evaluate", mulan.schema)
    np.testing.assert_array_equal(dense(meka), dense(mulan))
    np.testing.assert_array_equal(meka.labels, mulan.labels)


def test_music_has_its_labels_last_and_may_lack_them(load, data_folder):
    schema = load("as-published/Music-test.arff.gz").schema
    assert (len(schema.labels), schema.labels[-1]) == (6, "angry-aggresive")
    unlabelled = "as-published/Music_missing_classes.arff.gz"
    assert len(load(unlabelled, "predict", schema)) > 0
    assert "No row has all of its labels known" in refusal(unlabelled, reader=load)


def test_medical_does_not_train_on_the_wrong_columns(load, data_folder):
    content = (data_folder / "raw/medical.arff.gz").read_bytes()
    assert "labels_xml" in refusal(content)
    trained = load("raw/medical.arff.gz")
    assert all(label.startswith("Class-") for label in trained.schema.labels)
    np.testing.assert_array_equal(read(content, "evaluate", trained.schema).labels, trained.labels)


def test_solar_flare_is_refused(load):
    assert "column 'c-class': '2'" in refusal("as-published/solar_flare.arff", reader=load)
