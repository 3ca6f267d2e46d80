# Kafka Connect with Debezium: the same jars that `saga up --cdc` runs.
FROM maven:3.10-eclipse-temurin-25 AS jars
COPY connect.pom.xml pom.xml
RUN mvn --batch-mode --strict-checksums -DoutputDirectory=/opt/connect \
      org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies

FROM eclipse-temurin:25-jre
COPY --from=jars /opt/connect /opt/connect
# The `cdc-setup` service writes the configuration and the password here.
RUN install -d -o 10001 -g 10001 /secrets/connect
WORKDIR /secrets/connect
USER 10001
CMD ["sh", "-c", "SAGA_CDC_PASSWORD=$(cat password) exec java -Xmx512m -cp '/opt/connect/*' org.apache.kafka.connect.cli.ConnectStandalone worker.properties *.json"]
