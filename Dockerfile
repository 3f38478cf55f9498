FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY mesh mesh
RUN python -m venv /opt/mesh && /opt/mesh/bin/pip install --no-cache-dir -c constraints.txt '.[postgres,s3]'

FROM python:3.13-slim
COPY --from=build /opt/mesh /opt/mesh
ENV PATH=/opt/mesh/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 mesh
WORKDIR /app
COPY yaml-flows/order .
USER 10001
ENTRYPOINT ["mesh"]
CMD ["--help"]
