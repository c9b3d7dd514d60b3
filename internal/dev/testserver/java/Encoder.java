import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.DescriptorProtos.FileDescriptorSet;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.TextFormat;
import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import org.apache.avro.NameValidator;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;

/** Lends the tests the official Avro and Protobuf libraries. Each line is a kind, a schema and a value, in base64. */
public class Encoder {
    public static void main(String[] args) throws Exception {
        for (String line : new String(System.in.readAllBytes()).split("\n")) {
            String[] words = line.split(" ", -1);
            byte[] schema = Base64.getDecoder().decode(words[1]);
            String value = new String(Base64.getDecoder().decode(words[2]), StandardCharsets.UTF_8);
            byte[] out = words[0].equals("protobuf") ? protobuf(schema, value) : avro(words[0], new String(schema, StandardCharsets.UTF_8), value);
            System.out.println("=" + Base64.getEncoder().encodeToString(out));
        }
    }

    /** Takes Avro's own JSON encoding. The schema is parsed as Confluent's deserializer does it. */
    static byte[] avro(String kind, String text, String value) throws Exception {
        Schema schema = new Schema.Parser(NameValidator.NO_VALIDATION).setValidateDefaults(false).parse(text);
        Object datum = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, value));
        ByteArrayOutputStream out = new ByteArrayOutputStream();
        var encoder = kind.equals("avro-blocks") ? EncoderFactory.get().blockingBinaryEncoder(out, null) : EncoderFactory.get().binaryEncoder(out, null);
        new GenericDatumWriter<>(schema).write(datum, encoder);
        encoder.flush();
        return out.toByteArray();
    }

    /** Takes the text format, for the last message of the last file. */
    static byte[] protobuf(byte[] set, String value) throws Exception {
        List<FileDescriptor> files = new ArrayList<>();
        for (FileDescriptorProto file : FileDescriptorSet.parseFrom(set).getFileList()) {
            files.add(FileDescriptor.buildFrom(file, files.toArray(new FileDescriptor[0])));
        }
        var types = files.get(files.size() - 1).getMessageTypes();
        DynamicMessage.Builder message = DynamicMessage.newBuilder(types.get(types.size() - 1));
        TextFormat.merge(value, message);
        return message.build().toByteArray();
    }
}
