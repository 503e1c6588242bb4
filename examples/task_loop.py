"""
The per-task loop
=================

Each call learns its rows and protects all earlier ones. The rows can then be deleted.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_cl import ContinualMLPClassifier
from sklearn_cl.datasets import make_split_tasks

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)

model = ContinualMLPClassifier(random_state=0)
for X_task, y_task, task_id in make_split_tasks(X_train, y_train, n_tasks=5):
    model.partial_fit(X_task, y_task, task_id)
    accuracy = model.score(X_test, y_test)
    print(f"task {task_id}: knows {model.classes_}, {accuracy:.0%} right on all ten digits")
