FROM python:3.14.8-slim-trixie AS base

FROM base AS build
WORKDIR /src
RUN python -m venv --without-pip /opt/saga
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt ./
RUN python -c 'import sys, tomllib; \
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
      <pyproject.toml >/tmp/requirements.txt \
 && python -m pip --python /opt/saga install -c constraints.txt -r /tmp/requirements.txt
COPY . .
RUN python -m pip --python /opt/saga install -c constraints.txt '.[stripe,easypost,msk,otel]'

FROM base
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group saga && mkdir /secrets && cd /secrets \
 && install -d -o saga -g saga postgres tokens order inventory payment shipping connect
COPY --from=build /opt/saga /opt/saga
COPY --chown=saga deploy/provision.py /opt/provision.py
ENV PATH=/opt/saga/bin:$PATH PYTHONUNBUFFERED=1 SAGA_HOST=0.0.0.0
USER 10001
ENTRYPOINT ["saga"]
