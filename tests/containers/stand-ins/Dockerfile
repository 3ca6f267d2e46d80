# Stand-ins for the official images, one stage each. They have the same users, paths, signals and
# settings, as far as compose.yaml and the tests use them. `stand-in-root` is Debian with the
# servers installed.

FROM stand-in-root AS python
COPY python /usr/local
# The engine's network leads nowhere, so the host fetches the wheels.
COPY wheels /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels

FROM stand-in-root AS postgres
COPY start-postgres /usr/local/bin/
ENV PATH=$PATH:/usr/lib/postgresql/17/bin PGDATA=/var/lib/postgresql/data LANG=C.UTF-8
VOLUME /var/lib/postgresql/data
STOPSIGNAL SIGINT
ENTRYPOINT ["start-postgres"]
CMD ["postgres"]

FROM stand-in-root AS kafka
COPY jars /opt/kafka/libs
COPY start-kafka /usr/local/bin/
RUN useradd --uid 1000 appuser && chmod -R a+rX /opt/kafka \
 && install -d -o appuser /var/lib/kafka/data /opt/kafka/config /mnt/shared/config /etc/kafka/docker \
 && cd /etc/kafka/docker && touch server.properties \
 && echo 'Configuration: {Loggers: {Root: {level: INFO}, Logger: []}}' | tee log4j2.yaml tools-log4j2.yaml
USER appuser
VOLUME /var/lib/kafka/data
CMD ["start-kafka"]

FROM stand-in-root AS nginx
STOPSIGNAL SIGQUIT
# The official build has the stream module linked in.
CMD ["nginx", "-g", "daemon off; load_module /usr/lib/nginx/modules/ngx_stream_module.so;"]
