FROM python:3.12-slim
# Install packages here, as with `RUN pip install numpy`: a task has no network.
COPY walk.py /app/walk.py
