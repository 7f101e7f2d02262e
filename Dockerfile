FROM python:3.12-slim

RUN apt-get update && apt-get install --yes --no-install-recommends qemu-user && rm -r /var/lib/apt/lists

COPY . /source
RUN pip install --no-cache-dir '/source[postgres,cluster,cuda,onnx]' \
    && useradd --create-home --uid 10001 tilewright \
    && install --directory --owner tilewright --mode 700 /data /certificates

USER tilewright
WORKDIR /data
ENV TILEWRIGHT_HOME=/data TILEWRIGHT_LOG_FORMAT=json
EXPOSE 8000
CMD ["tilewright", "serve", "--host", "0.0.0.0"]
