"""Recognises the handwritten digits that come with scikit-learn."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def train(penalty: float, gamma: float) -> tuple[Pipeline, float]:
    """Fit a model to three quarters of the images, and return it with its accuracy on the rest."""
    images, labels = load_digits(return_X_y=True)
    seen, unseen, seen_labels, unseen_labels = train_test_split(images, labels, random_state=0)
    model = make_pipeline(StandardScaler(), SVC(C=penalty, gamma=gamma)).fit(seen, seen_labels)
    return model, model.score(unseen, unseen_labels)
