<!-- RocketMQ's broker, name server and client, for the benchmark. xtask passes the release. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ottla</groupId>
  <artifactId>rocketmq</artifactId>
  <version>0</version>
  <build>
    <!-- Keeps Maven's own files out of the source tree. -->
    <directory>${outputDirectory}/maven</directory>
  </build>
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-broker</artifactId>
      <version>${release}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-namesrv</artifactId>
      <version>${release}</version>
    </dependency>
  </dependencies>
</project>
