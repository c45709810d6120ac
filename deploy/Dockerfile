# Built from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.13-slim AS build
RUN python -m venv /opt/venv
WORKDIR /build
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY deploy/app/requirements.txt ./
RUN /opt/venv/bin/pip install --no-cache-dir ".[postgres,rabbitmq,web,csv,crypto,metrics]" -r requirements.txt

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home jobkeel && install -d -o jobkeel -g jobkeel /var/lib/jobkeel/uploads
COPY --from=build /opt/venv /opt/venv
COPY deploy/app /app
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 JOBKEEL_APP=jobs:app
WORKDIR /app
USER 10001
CMD ["jobkeel", "work", "--log-format", "json"]
