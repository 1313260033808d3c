import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from rbf_torch import InputError
from rbf_torch.estimators import from_svm

X, Y = make_blobs(80, centers=4, random_state=0)


@pytest.mark.parametrize("weightless", [[0], [1], [3], [0, 2], [2, 3]])
def test_an_svm_that_dropped_a_class_is_refused(weightless):
    svm = SVC().fit(X, Y, sample_weight=1.0 * ~np.isin(Y, weightless))
    with pytest.raises(InputError, match="without the rows of weight 0"):
        from_svm(svm)


@pytest.mark.parametrize("svm", [SVC(), NuSVC(class_weight={0: 0}), SVR(), NuSVR()], ids=repr)
def test_other_weights_of_zero_keep_the_svms_predictions(svm):
    svm.fit(X, Y, sample_weight=1.0 * (np.arange(80) % 3 > 0))
    assert from_svm(svm).predict(X) == pytest.approx(svm.predict(X))
