import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.DescriptorProtos.FileDescriptorSet;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.TextFormat;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serializer;

/**
 * Lends the tests Apicurio's serializers. Each line is a kind, a topic, a schema and a value in base64, and
 * settings like name=value. Each answer is the message in base64, and its headers like name:base64.
 */
public class ApicurioClient {
    public static void main(String[] args) throws Exception {
        for (String line : new String(System.in.readAllBytes()).split("\n")) {
            System.out.println("=" + serialize(line.split(" ")));
        }
        System.exit(0); // the clients leave threads behind
    }

    @SuppressWarnings("unchecked")
    static String serialize(String[] words) throws Exception {
        Map<String, Object> settings = new HashMap<>();
        for (int i = 4; i < words.length; i++) {
            String[] pair = words[i].split("=", 2);
            settings.put("apicurio.registry." + pair[0], pair[1]);
        }

        boolean isAvro = words[0].equals("avro");
        String name = "io.apicurio.registry.serde." + (isAvro ? "avro.AvroKafkaSerializer" : "protobuf.ProtobufKafkaSerializer");
        var serializer = (Serializer<Object>) Class.forName(name).getConstructor().newInstance();
        serializer.configure(settings, false);

        byte[] schema = Base64.getDecoder().decode(words[2]);
        String value = new String(Base64.getDecoder().decode(words[3]), StandardCharsets.UTF_8);
        RecordHeaders headers = new RecordHeaders();
        byte[] message = serializer.serialize(words[1], headers, isAvro ? avro(schema, value) : protobuf(schema, value));

        StringBuilder out = new StringBuilder(Base64.getEncoder().encodeToString(message));
        for (Header header : headers) {
            out.append(" " + header.key() + ":" + Base64.getEncoder().encodeToString(header.value()));
        }
        return out.toString();
    }

    static Object avro(byte[] text, String value) throws Exception {
        Schema schema = new Schema.Parser().parse(new String(text, StandardCharsets.UTF_8));
        return new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, value));
    }

    /** Takes the text format, for the last message of the last file. */
    static Object protobuf(byte[] set, String value) throws Exception {
        List<FileDescriptor> files = new ArrayList<>();
        for (FileDescriptorProto file : FileDescriptorSet.parseFrom(set).getFileList()) {
            files.add(FileDescriptor.buildFrom(file, files.toArray(new FileDescriptor[0])));
        }
        var types = files.get(files.size() - 1).getMessageTypes();
        DynamicMessage.Builder message = DynamicMessage.newBuilder(types.get(types.size() - 1));
        TextFormat.merge(value, message);
        return message.build();
    }
}
